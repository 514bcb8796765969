package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// BoundRefund limits the Refund step s to what an earlier draw on its key may get
// back. That draw left the key with the figures f, under the limit then.
func (e *Engine) BoundRefund(ctx context.Context, s *Step, f *rule.Figures, then *Limit) error {
	s.Cost = min(s.Cost, f.Taken)
	if s.Limit.Honours(&then.Rate) {
		s.Receipt = f.Receipt(&then.Rate)
		return nil
	}
	// A receipt speaks of one limit. With two, the bound is worked out here, at the store's time.
	look := []Step{s.Request()}
	if _, err := e.Run(ctx, Peek, look); err != nil {
		return err
	}
	s.Cost, s.Receipt = min(s.Cost, f.Refundable(&then.Rate, &look[0].Level)), look[0].Level.UntilWindowEnds()
	return nil
}

// GiveBack carries out a Refund or a Reset, and lets the calls that are held for its keys gain by it.
func (e *Engine) GiveBack(ctx context.Context, op Op, steps []Step) error {
	// Lines are updated before the keys are. A call that joins one in between finds the key
	// emptier than it is about to be, so it can wait too long but never too little.
	var due []settlement
	if e.lines.open.Load() > 0 {
		due = e.lines.giveBack(op, steps, e.now())
	}
	_, err := e.Run(ctx, op, steps)
	if due != nil {
		e.settle(ctx, due)
	}
	return err
}

func (all *lines) giveBack(op Op, steps []Step, now int64) (due []settlement) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := range steps {
		s := &steps[i]
		ln := all.byKey[s.ID()]
		if ln == nil {
			continue
		}
		var surplus int64
		if ln.serve(now); ln.reserved.Len() > 0 && ln.limit == s.Limit {
			// The key's debt includes the reserved tokens, which must stay in it.
			if ln.advance(now); op == Reset {
				ln.base.Clear()
				ln.tokens = 0
				s.Cost = -ln.moveUp(now)
			} else {
				s.Cost, s.Receipt = ln.base.Bound(s.Cost, s.Receipt)
				ln.base.Refund(s.Cost, s.Receipt)
				surplus = ln.moveUp(now)
			}
		}
		due = append(due, ln.settlement(s, surplus))
	}
	return due
}

// A settlement brings a key into line with what its held calls now need.
type settlement struct {
	line     *line
	step     Step  // names the key, under the line's limit
	surplus  int64 // see [line.moveUp]
	newLimit bool  // the key must take on that limit, even if there is no surplus
}

func (ln *line) settlement(s *Step, surplus int64) settlement {
	due := settlement{line: ln, step: s.Request(), surplus: surplus}
	if due.step.Limit, due.step.Cost = ln.limit, min(max(surplus, -surplus), rule.MaxTokens); !s.InFlight() {
		due.step.Receipt = rule.Unconditional
	}
	return due
}

// settle applies settlements to their keys. One that the store does not get is
// dropped, and the observer hears of that store.
func (e *Engine) settle(ctx context.Context, due []settlement) {
	var refunds, charges []Step
	for i := range due {
		switch d := &due[i]; {
		case d.surplus > 0:
			refunds = append(refunds, d.step)
		case d.surplus < 0 || d.newLimit && d.step.Limit.Refills():
			charges = append(charges, d.step)
		}
	}
	_, _ = e.Run(ctx, Charge, charges)
	_, _ = e.Run(ctx, Refund, refunds)

	e.lines.mu.Lock()
	defer e.lines.mu.Unlock()
	for i := range due {
		for _, q := range due[i].line.queues() {
			q.askNow()
		}
	}
}
