package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/fleet"
)

// A Store keeps counts that many servers share. Package redisstore has one.
// Other packages cannot implement it.
type Store interface{ fleet.Store }

// ErrUnavailable is wrapped by the error of a call that needed the shared store
// while it was down; see [WithFailClosed].
var ErrUnavailable = fleet.ErrUnavailable

// WithStore keeps the counts in a store that servers share, instead of in
// memory. Buckets of the same name then share their counts. While the store is
// down, each server limits from its own memory.
func WithStore(store Store) Option {
	need(store != nil, "WithStore(nil): leave the option out to count in memory")
	return func(s *settings) { s.store = store }
}

// WithFailClosed makes calls fail while the shared store is down, instead of being
// limited from memory. They return [ErrUnavailable], which over HTTP is a 503.
func WithFailClosed() Option { return func(s *settings) { s.failClosed = true } }

func (l *Limiter) connectStore() {
	if l.store != nil {
		l.engine.Shared = fleet.New(l.store, &l.engine, l.failClosed, storeEvents{l})
	}
}

// resolution returns the smallest step of time that l can count in.
func (l *Limiter) resolution() time.Duration {
	if l.store == nil {
		return time.Nanosecond
	}
	return l.store.Resolution()
}

// storeEvents passes what happens with the store on to the observers and the log.
type storeEvents struct{ l *Limiter }

func (e storeEvents) Called(ctx context.Context, took time.Duration, err error) {
	e.l.notify(Event{Kind: EventStoreCall, Duration: took, Err: err, ctx: ctx})
}

func (e storeEvents) FellBack(ctx context.Context, err error) {
	e.l.notify(Event{Kind: EventFallback, Err: err, ctx: ctx})
}

func (e storeEvents) FailedClosed(ctx context.Context, err error) {
	e.l.notify(Event{Kind: EventFailedClosed, Err: err, ctx: ctx})
}

func (e storeEvents) Down(err error) {
	e.l.log().Error("ratelimit: the store is unavailable", "error", err, "fail_closed", e.l.failClosed)
	e.l.notify(Event{Kind: EventStoreDown, Err: err})
}

func (e storeEvents) Up() {
	e.l.log().Info("ratelimit: the store is available again")
	e.l.notify(Event{Kind: EventStoreUp})
}
