package ratelimit

import (
	"fmt"
	"log/slog"
	"time"
)

// An Option configures a [Limiter]. One that is given a value it cannot use
// panics, and says what to write instead.
type Option func(*Limiter)

// A Clock tells the time and waits. The Mock of github.com/benbjohnson/clock is one.
type Clock interface {
	Now() time.Time
	After(time.Duration) <-chan time.Time
}

// WithClock replaces the system's clock, which also works inside testing/synctest.
// A clock that steps back creates no tokens: a step of up to 5 s is waited out,
// and after a longer one counting goes on from the new time. A shared store counts
// by its own clock.
func WithClock(c Clock) Option {
	need(c != nil, "WithClock(nil): leave the option out to use the system's clock")
	return func(l *Limiter) { l.clock.Injected, l.after = c.Now, c.After }
}

const defaultMaxKeys = 1_100_000

// WithMaxKeys bounds the keys that each bucket holds in memory, at about 35 bytes
// each. The default is 1,100,000. Near the bound a bucket forgets the keys nearest
// to full, and says so in the log and to the observer. It never refuses a new key.
func WithMaxKeys(n int) Option {
	need(1 <= n && n <= 1e9, "WithMaxKeys(%d): write a number from 1 to 1,000,000,000", n)
	return func(l *Limiter) { l.maxKeys = n }
}

// WithStore keeps the counts in a store that servers share, instead of in
// memory. Buckets of the same name then share their counts. While the store is
// down, each server limits from its own memory.
func WithStore(s Store) Option {
	need(s != nil, "WithStore(nil): leave the option out to count in memory")
	return func(l *Limiter) { l.store = s }
}

// WithFailClosed makes calls fail while the shared store is down, with
// [ErrUnavailable] or over HTTP with a 503, instead of being limited from memory.
func WithFailClosed() Option { return func(l *Limiter) { l.failClosed = true } }

// WithLogger replaces [slog.Default]. A limiter logs only trouble and its end,
// and never a key.
func WithLogger(logger *slog.Logger) Option {
	need(logger != nil, "WithLogger(nil): to log nothing, pass slog.New(slog.DiscardHandler)")
	return func(l *Limiter) { l.logger = logger }
}

// need panics unless a condition on set-up code holds.
func need(ok bool, format string, args ...any) {
	if !ok {
		panic("ratelimit: " + fmt.Sprintf(format, args...))
	}
}
