package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// BoundRefund limits the Refund step s to what an earlier draw on its key may get back. f are the
// figures that the draw's decision kept, and then is the limit that it was decided under.
func (e *Engine) BoundRefund(ctx context.Context, s *Step, f *rule.Figures, then *Limit) error {
	s.Cost = min(s.Cost, f.Taken)
	if s.Limit.Honours(&then.Rate) {
		s.Receipt = f.Receipt(&then.Rate)
		return nil
	}
	// The limit has changed since the draw, and a receipt is valid under only one limit. So read
	// the key, and work out the bound here.
	look := []Step{s.Request()}
	if _, err := e.Run(ctx, Peek, look); err != nil {
		return err
	}
	s.Cost, s.Receipt = min(s.Cost, f.Refundable(&then.Rate, &look[0].Level)), look[0].Level.UntilWindowEnds()
	return nil
}

// GiveBack carries out a Refund or a Reset, and moves up the calls that are held for its keys.
func (e *Engine) GiveBack(ctx context.Context, op Op, steps []Step) error {
	// Update the lines before the keys. A call that joins a line in between sees too few tokens, so
	// it may wait too long, but never too briefly.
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

// giveBack applies a Refund or a Reset to the lines of its keys, and returns the settlements to
// make afterwards. It may change the costs of steps, so that reservations stay charged.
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

// A settlement is a refund or a charge that makes a key's count match what its waiters now need.
// Settlements are collected under the lock of the lines, and applied by settle outside it.
type settlement struct {
	line     *line
	step     Step  // names the key, under the line's limit
	surplus  int64 // the tokens to refund, or if negative to charge; see [line.moveUp]
	newLimit bool  // the key must take on that limit, even if there is no surplus
}

func (ln *line) settlement(s *Step, surplus int64) settlement {
	due := settlement{line: ln, step: s.Request(), surplus: surplus}
	if due.step.Limit, due.step.Cost = ln.limit, min(max(surplus, -surplus), rule.MaxTokens); !s.InFlight() {
		due.step.Receipt = rule.Unconditional
	}
	return due
}

// settle applies settlements to their keys, and has the queues of those keys ask again. It ignores
// errors, which reach the observer as an outage.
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
