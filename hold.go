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

	var refunds []step
	for i := range slices.Backward(steps) {
		if s := &steps[i]; s.charged && !s.quota.bucket.countRefused {
			left := s.level.State()
			refunds = append(refunds, s.refund(s.level.Now.Unix()+s.wait))
			refunds[len(refunds)-1].Left = &left
		}
	}
	_, _ = l.run(context.WithoutCancel(ctx), store.Refund, refunds) // the observer hears of a store that is down
	return ctx.Err()
}

// refund returns the step that gives back what s took at the given Unix time.
func (s *step) refund(takenAt int64) step {
	return step{draw: s.draw, quota: s.quota, hash: s.hash, Terms: store.Terms{Cost: s.Cost, TakenAt: takenAt}}
}
