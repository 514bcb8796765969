package ratelimit

import (
	"cmp"
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// Charge takes tokens for usage that is known only afterwards, such as bytes sent. It is never
// refused, and works even if ctx is done. It may leave a key in debt, and the key's calls are then
// refused until the refill has paid that. A debt is capped at 120 years and 10^15 tokens.
// A draw under a limit of [AtOnce] is an error.
func (l *Limiter) Charge(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, engine.Charge, draws, nil)
}

// Refund gives back tokens that a call took. d is the decision of that call, and the cost of each
// draw is how many tokens to give back to its key. It works even if ctx is done, and needs no
// [Draw.Under], since d has the limits. Refund each draw once: a repeat is not detected.
//
// A key gets back no more than the call took from it, so a refusal or the decision of
// [Limiter.Peek] gives nothing back. Tokens that have refilled since the call do not come
// back a second time. Under a fixed window, nothing comes back once the window has ended.
func (l *Limiter) Refund(ctx context.Context, d Decision, draws ...Draw) error {
	if !d.Allowed {
		return nil
	}
	if a := l.attemptOf(ctx); a != nil {
		a.drop(&d)
	}
	return l.adjust(ctx, engine.Refund, draws, &d)
}

// Reset makes the key of each draw full again, whatever the draw's cost, and ends its lockout.
// It works even if ctx is done. While a shared store is down, Reset changes only this server's
// own count, and returns an error.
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
	flags := canRelease
	if op == engine.Charge {
		flags = 0
	}
	steps, err := l.toSteps(ctx, op, draws, steps, flags)
	switch {
	case err != nil:
		return err
	case op == engine.Charge:
		if _, err = l.engine.Run(ctx, op, steps); err == nil && l.isObserved() {
			l.notifySteps(ctx, steps, 0)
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
