package ratelimit

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
)

// longestHold returns how long the steps that were charged must wait for their tokens.
func longestHold(steps []step) time.Duration {
	var wait int64
	for i := range steps {
		if s := &steps[i]; s.wait > wait && s.charged && !s.quota.bucket.shadow {
			wait = s.wait
		}
	}
	return time.Duration(wait)
}

// hold waits, and brings the levels of steps up to date. If ctx ends first, it
// gives back what no later call is counting on.
func (l *Limiter) hold(ctx context.Context, steps []step, wait time.Duration) error {
	select {
	case <-l.after(wait):
		for i := range steps {
			steps[i].level.Advance(int64(wait))
		}
		return nil
	case <-ctx.Done():
	}
	l.undo(ctx, steps, func(b *Bucket) bool { return !b.countRefused })
	return ctx.Err()
}

// undo gives back what steps were charged in the buckets that it should, the last first.
func (l *Limiter) undo(ctx context.Context, steps []step, should func(*Bucket) bool) {
	var refunds []step
	for i := range slices.Backward(steps) {
		if s := &steps[i]; s.charged && should(s.quota.bucket) {
			terms := store.Terms{Cost: min(s.taken, maxCost), TakenAt: s.TakenAt, Left: new(s.level.State())}
			refunds = append(refunds, step{draw: s.draw, quota: s.quota, hash: s.hash, Terms: terms})
		}
	}
	_, _ = l.run(context.WithoutCancel(ctx), store.Refund, refunds) // the observer hears of a store that is down
}
