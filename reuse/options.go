package reuse

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
)

// An Option configures a [Cache]. The functions that return an Option panic if their argument is not valid,
// with a message that says what to write instead.
type Option func(*settings)

type settings struct {
	now       func() time.Time
	maxValues int
	store     Store
	name      string
	logger    *slog.Logger
}

// WithClock sets the clock by which a cache tells how long a value has left. The default is the system's clock,
// which also works inside testing/synctest.
func WithClock(c ratelimit.Clock) Option {
	need(c != nil, "WithClock(nil): leave the option out to use the system's clock")
	return func(s *settings) { s.now = c.Now }
}

const defaultMaxValues = 100_000

// WithMaxValues bounds a cache's memory to the n values that it added most recently. A request for an older
// value gets a new one, unless a store still has the old one. n must be at least 1. The default is 100,000.
func WithMaxValues(n int) Option {
	need(n >= 1, "WithMaxValues(%d): write a number from 1 up", n)
	return func(s *settings) { s.maxValues = n }
}

// A Store is a database in which many servers share values. Give a cache the same Store as the limiter,
// so that both learn of an outage at the same time.
type Store = ratelimit.Store

// WithStore makes a cache share its values, through s, with the caches of the same name on other servers.
// A repeated request then gets the same value from any server. If identical requests reach several servers
// together, only one server issues a value, provided that issuing takes less than 2 s. By default a cache
// shares nothing.
//
// Values are stored as JSON. [New] panics on a type that would lose data in [encoding/json], such as a struct
// with an unexported field. Each value is encrypted with a key that is derived from its [Key] and the store's
// secret. If the store has no secret, anyone who can read the store and guess a Key can read that value.
//
// While the store is down, each server issues and reuses values in its own memory.
func WithStore(s Store, name string) Option {
	need(s != nil, "WithStore(nil): leave the option out to keep values in memory")
	need(name != "", `WithStore: give the cache a name, such as "tickets"`)
	return func(set *settings) { set.store, set.name = s, name }
}

// WithLogger sets the logger of a cache. The default is [slog.Default]. A cache logs when an outage of its store
// begins and ends, and the first time that a value cannot be shared. It never logs a key.
func WithLogger(logger *slog.Logger) Option {
	need(logger != nil, "WithLogger(nil): to log nothing, pass slog.New(slog.DiscardHandler)")
	return func(s *settings) { s.logger = logger }
}

// need panics with the message unless ok is true. It is for mistakes in set-up code.
func need(ok bool, format string, args ...any) {
	if !ok {
		panic("reuse: " + fmt.Sprintf(format, args...))
	}
}
