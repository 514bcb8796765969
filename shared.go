package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/internal/store"
)

// A Store keeps counts that many servers share. Package redisstore has one.
// Other packages cannot implement it.
type Store interface{ store.Store }

// ErrUnavailable is wrapped by the error of a call that needed the shared store
// while it was down; see [WithFailClosed].
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

var calls = sync.Pool{New: func() any { return new(store.Call) }}

// inStore applies op in the shared store or, while that is down, in memory. It
// returns how many steps it reached.
func (l *Limiter) inStore(ctx context.Context, op store.Op, steps []step) (reached int, err error) {
	c := calls.Get().(*store.Call)
	defer func() {
		clear(c.Steps)
		calls.Put(c)
	}()
	c.Op, c.Elapsed, c.Steps = op, 0, slices.Grow(c.Steps[:0], len(steps))[:len(steps)]
	enforced := false
	for i := range steps {
		s, b, to := &steps[i], steps[i].quota.bucket, &c.Steps[i]
		to.Bucket, to.Key, to.Hash, to.Rate, to.Terms = b.name, storeKey(s.draw.key, s.draw.marks.joined), s.hash, &s.quota.rate, s.Terms
		to.CountRefused, to.Shadow, to.Batched = b.countRefused, b.shadow, b.batched
		enforced = enforced || !b.shadow
	}

	err = l.store.Apply(ctx, c)
	l.noteOutage()
	if err != nil && ctx.Err() != nil {
		return 0, ctx.Err()
	}
	if c.Elapsed > 0 {
		l.notify(Event{Kind: EventStoreCall, Duration: c.Elapsed, Err: err})
	}
	if err == nil {
		return l.replay(c, steps), nil
	}

	if l.failClosed && enforced {
		l.notify(Event{Kind: EventFailedClosed, Err: err})
	} else {
		l.notify(Event{Kind: EventFallback, Err: err})
		// A reset is the operator's own act, so they hear that it did not reach the store.
		reached = l.inMemory(op, steps)
		for i := range steps[:reached] {
			steps[i].noteFallback()
		}
		if op != store.Reset {
			return reached, nil
		}
	}
	return 0, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// replay runs the rule on the states that the store found, as the store did.
func (l *Limiter) replay(c *store.Call, steps []step) (reached int) {
	for i := range steps {
		s, found := &steps[i], &c.Steps[i]
		s.lent = found.Lent
		s.level.Load(found.Found, &s.quota.rate, found.Now)
		if !c.Op.Together() {
			reached += apply(c.Op, steps[i:i+1])
		}
	}
	if c.Op.Together() {
		reached = apply(c.Op, steps)
	}
	if c.Elapsed > 0 && !l.failClosed {
		now := l.clock.Now()
		for i := range steps[:reached] {
			steps[i].remember(now, c.Op == store.Refund || c.Op == store.Reset)
		}
	}
	return reached
}
