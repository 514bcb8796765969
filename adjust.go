package ratelimit

import (
	"cmp"
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// Charge records usage that is known only afterwards, such as bytes sent. It is
// never refused, and works on a context that is done. It may leave a key in debt,
// which later calls must wait off. A debt is capped at 120 years and 10^15 tokens.
// Places cannot be charged; see [AtOnce].
func (l *Limiter) Charge(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, engine.Charge, draws, nil)
}

// Refund gives back the cost of draws to their keys, for a call that was admitted with
// the decision d. It works on a context that is done.
//
// A key gets back no more than that call took from it, and no more than would still be
// in use if no call had come after it. So tokens that have refilled since do not come
// back a second time, and a fixed window's refund ends with the window. A refusal, or
// the decision of [Limiter.Peek], gives nothing back. A draw that brought its own limit
// need not bring it again.
//
// Refund each draw once: a repeat is not detected.
func (l *Limiter) Refund(ctx context.Context, d Decision, draws ...Draw) error {
	if !d.Allowed {
		return nil
	}
	if a := l.attemptOf(ctx); a != nil {
		a.drop(&d)
	}
	return l.adjust(ctx, engine.Refund, draws, &d)
}

// Reset gives the keys of draws all of their tokens back, whatever the costs, and ends their
// lockouts. It works on a context that is done. While a shared store is down, it resets this server's own
// count and returns an error.
func (l *Limiter) Reset(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, engine.Reset, draws, nil)
}

// adjust applies Charge, Refund or Reset to draws. A Refund is for the call with the decision d.
func (l *Limiter) adjust(ctx context.Context, op engine.Op, draws []Draw, d *Decision) error {
	ctx = uncancelled(ctx)
	steps := make([]engine.Step, inlineDraws)
	if n := len(draws); n > maxDraws {
		return errTooManyDraws
	} else if n > inlineDraws {
		steps = make([]engine.Step, n)
	}
	by := releases
	if op == engine.Charge {
		by = 0
	}
	steps, err := l.prepare(ctx, op, draws, steps, by)
	switch {
	case err != nil:
		return err
	case op == engine.Charge:
		if _, err = l.engine.Run(ctx, op, steps); err == nil && l.isObserved() {
			l.observe(ctx, steps, 0)
		}
		return err
	case op == engine.Reset:
		for i := range steps {
			steps[i].Cost = 0
		}
	default:
		if steps, err = l.boundRefunds(ctx, steps, d); err != nil {
			return err
		}
	}
	return l.engine.GiveBack(ctx, op, steps)
}

// boundRefunds limits steps to what the call with the decision d may get back. It
// drops those whose keys that call took nothing from.
func (l *Limiter) boundRefunds(ctx context.Context, steps []engine.Step, d *Decision) ([]engine.Step, error) {
	kept := steps[:0]
	for i := range steps {
		if e, origin := d.find(steps[i].ID(), i); e != nil && e.Taken > 0 {
			s := &steps[i]
			if s.Origin = origin; !s.Limit.Drawn {
				s.Limit = cmp.Or(e.limit.Owner.InForce(s.Key, s.Joined), e.limit)
			}
			kept = append(kept, *s)
			if err := l.engine.BoundRefund(ctx, &kept[len(kept)-1], &e.Figures, e.limit); err != nil {
				return nil, err
			}
		}
	}
	return kept, nil
}

// uncancelled is [context.WithoutCancel], but allocates only if ctx can end.
func uncancelled(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return ctx
	}
	return context.WithoutCancel(ctx)
}
