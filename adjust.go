package ratelimit

import (
	"context"

	"github.com/ratelimit/ratelimit/internal/store"
)

// Peek returns the decision that [Limiter.Take] would make now, but draws and
// holds nothing, so Remaining is what is left before the draws.
func (l *Limiter) Peek(ctx context.Context, draws ...Draw) (d Decision, err error) {
	var buf [shortChain]step
	steps, err := l.chain(ctx, buf[:], draws)
	if err == nil {
		steps, err = l.run(ctx, store.Peek, steps)
	}
	if err == nil {
		d.summarize(steps)
	}
	return d, err
}

// Charge records usage that is known only afterwards, such as bytes sent. It is
// never refused, works on a context that is done, and may leave a key in debt,
// which the key waits off. A debt is capped at 120 years and 10^15 tokens.
func (l *Limiter) Charge(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, store.Charge, &Decision{}, draws)
}

// Refund gives back the cost of draws, which you promise are all or part of what
// the call with decision d took. It never fills a bucket above its burst, and gives
// nothing back once a fixed window has ended or if d is a refusal. It works on a
// context that is done.
func (l *Limiter) Refund(ctx context.Context, d Decision, draws ...Draw) error {
	if !d.Allowed {
		return nil
	}
	return l.adjust(ctx, store.Refund, &d, draws)
}

// Reset makes the keys of draws full again; their costs play no part. While a
// shared store is down it resets this server's own count and returns an error.
func (l *Limiter) Reset(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, store.Reset, &Decision{}, draws)
}

func (l *Limiter) adjust(ctx context.Context, op store.Op, d *Decision, draws []Draw) error {
	if ctx.Done() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	var buf [shortChain]step
	steps, err := l.chain(ctx, buf[:], draws)
	if err != nil {
		return err
	}
	for i := range steps {
		// A draw counts in the window of its arrival, unless it waited for a later one.
		if steps[i].TakenAt = d.unix; !d.waited || steps[i].quota != d.quota {
			steps[i].TakenAt -= int64(d.Held)
		}
	}
	_, err = l.run(ctx, op, steps)
	return err
}
