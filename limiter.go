package ratelimit

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/timeline"
)

// A Limiter decides calls. It owns the clock, the store and the HTTP manners that
// its buckets share. Make one with [New]. It is safe for concurrent use, cheap,
// and needs no closing.
type Limiter struct {
	clock      timeline.Timeline
	after      func(time.Duration) <-chan time.Time
	maxKeys    int
	store      Store // nil for counts in memory
	failClosed bool

	observers []func(Event)
	logger    *slog.Logger

	style        *style
	refusal      func(http.ResponseWriter, *http.Request, Decision)
	proxies      proxies
	ipv6Prefix   int
	exemptRanges []netip.Prefix
	exemptRoutes []routes

	names     sync.Map    // of its buckets
	storeDown atomic.Bool // as the operator was last told
	telling   sync.Mutex  // held while they are told
	faults    throttle    // of the log line about calls that end in a 500
}

// New returns a limiter. With no options it counts in memory, on the system's
// clock, trusts no proxy, and writes the default headers.
func New(opts ...Option) *Limiter {
	l := &Limiter{
		after:      time.After,
		maxKeys:    defaultMaxKeys,
		style:      &styles[HeadersDefault],
		proxies:    proxies{header: "X-Forwarded-For"},
		ipv6Prefix: 64,
	}
	for _, opt := range opts {
		opt(l)
	}
	if l.refusal == nil {
		l.refusal = l.style.refusal
	}
	return l
}

// Take decides one call, which draws from each bucket in order. It stops at the
// first that refuses, and a refused call costs nothing; see [CountRefused] for
// the exception. Draws for the same bucket and key add up.
//
// A refusal is not an error. An error means that no decision was made: ctx is
// done, a draw is not valid, there are more than 1,000 draws, or the store is
// down and [WithFailClosed] is set.
func (l *Limiter) Take(ctx context.Context, draws ...Draw) (d Decision, err error) {
	if len(draws) == 1 && ctx.Err() == nil {
		if q, o, unix := l.quick(draws[0]); q != nil {
			d.set(q, o, unix)
			return d, nil
		}
	}
	err = l.decide(ctx, &d, draws)
	return d, err
}

// decide is apart from Take so that a quick call need not clear room for steps.
func (l *Limiter) decide(ctx context.Context, d *Decision, draws []Draw) error {
	var buf [shortChain]step
	steps, held, err := l.take(ctx, buf[:], draws)
	if err == nil {
		d.summarize(steps)
		d.Held = held
	}
	return err
}

// Allow draws one token for a key and reports whether it was admitted. With a
// shared store it may wait for the store's timeout, and is false if that fails closed.
func (b *Bucket) Allow(key ...string) bool {
	draw := b.For(key...)
	if q, o, _ := b.limiter.quick(draw); q != nil {
		return o.Wait == 0
	}
	var d Decision
	return b.limiter.decide(context.Background(), &d, []Draw{draw}) == nil && d.Allowed
}

// take decides any chain, holds it and tells the observer. It returns the steps
// that the call reached, in buf if they fit, and how long it was held.
func (l *Limiter) take(ctx context.Context, buf []step, draws []Draw) (steps []step, held time.Duration, err error) {
	if steps, err = l.chain(ctx, buf, draws); err != nil {
		return nil, 0, err
	}
	if steps, err = l.run(ctx, store.Take, steps); err != nil {
		return nil, 0, err
	}
	if wait := longestHold(steps); wait > 0 && !isRefused(steps) {
		if held, err = wait, l.hold(ctx, steps, wait); err != nil {
			return nil, 0, err
		}
	}
	if l.observers != nil {
		l.observe(steps, held)
	}
	return steps, held, nil
}

// run applies op to steps, wherever the counts are, and returns those it reached.
func (l *Limiter) run(ctx context.Context, op store.Op, steps []step) ([]step, error) {
	if err := ctx.Err(); err != nil || len(steps) == 0 {
		return nil, err
	}
	if len(steps) > 1 && op.Together() {
		steps = distinct(steps)
	}
	if l.store == nil {
		return steps[:l.inMemory(op, steps)], nil
	}
	reached, err := l.inStore(ctx, op, steps)
	return steps[:reached], err
}
