package engine

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// BoundRefund limits the Refund step s to what an earlier draw on its key may get
// back. That draw left the key with the figures f, under the limit then.
func (e *Engine) BoundRefund(ctx context.Context, s *Step, f *rule.Figures, then *Limit) error {
	s.Cost = min(s.Cost, f.Taken)
	if then.Rate == s.Limit.Rate {
		s.Receipt = f.Receipt(&then.Rate)
		return nil
	}
	// A receipt speaks of one limit. With two, the bound is worked out here, at the store's time.
	look := []Step{s.Request()}
	if _, err := e.Run(ctx, Peek, look); err != nil {
		return err
	}
	s.Cost, s.Receipt = min(s.Cost, f.Refundable(&then.Rate, &look[0].Level)), rule.Unconditional
	return nil
}

// GiveBack carries out a Refund or a Reset, and lets the calls that are held for its keys gain by it.
func (e *Engine) GiveBack(ctx context.Context, op Op, steps []Step) error {
	// The lines hear first. A call that joins one meanwhile can then only wait too long, never too little.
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
		if ln.serve(now); op == Reset {
			ln.wipe()
		} else if ln.reserved.Len() > 0 && ln.base.Limit() == &s.Limit.Rate {
			// The key's debt includes the reserved tokens, which a refund must leave alone.
			ln.advance(now)
			s.Cost, s.Receipt = ln.base.Bound(s.Cost, s.Receipt)
			ln.base.Refund(s.Cost, s.Receipt)
			surplus = ln.moveUp(now)
		}
		due = append(due, settlement{*s, ln, surplus})
	}
	return due
}

// A settlement brings a key into line with what its held calls now need.
type settlement struct {
	step    Step // names the key
	line    *line
	surplus int64 // see [line.moveUp]
}

// settle applies settlements to their keys. One that the store does not get is
// dropped, and the observer hears of that store.
func (e *Engine) settle(ctx context.Context, due []settlement) {
	var refunds, charges []Step
	for i := range due {
		s := due[i].step.Request()
		switch surplus := due[i].surplus; {
		case surplus > 0:
			s.Cost, s.Receipt = min(surplus, rule.MaxTokens), rule.Unconditional
			refunds = append(refunds, s)
		case surplus < 0:
			s.Cost = min(-surplus, rule.MaxTokens)
			charges = append(charges, s)
		}
	}
	_, _ = e.Run(ctx, Charge, charges)
	_, _ = e.Run(ctx, Refund, refunds)

	e.lines.mu.Lock()
	defer e.lines.mu.Unlock()
	for i := range due {
		due[i].line.retry()
	}
}
