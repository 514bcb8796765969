package reuse

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/ratelimit/ratelimit"
)

// An Option configures a [Cache]. One that is given a value it cannot use panics,
// and says what to write instead.
type Option func(*settings)

type settings struct {
	now       func() time.Time
	maxValues int
	store     Store
	name      string
	logger    *slog.Logger
}

// WithClock replaces the system's clock, which also works inside testing/synctest.
func WithClock(c ratelimit.Clock) Option {
	need(c != nil, "WithClock(nil): leave the option out to use the system's clock")
	return func(s *settings) { s.now = c.Now }
}

const defaultMaxValues = 100_000

// WithMaxValues bounds a cache's memory: it holds no more than the last n values,
// and a request for an older one is issued anew. The default is 100,000.
func WithMaxValues(n int) Option {
	need(n >= 1, "WithMaxValues(%d): write a number from 1 up", n)
	return func(s *settings) { s.maxValues = n }
}

// A Store keeps values that many servers share. Give a cache the same one as the limiter,
// so that the two learn of an outage together.
type Store = ratelimit.Store

// WithStore shares what a cache issues with the caches of the same name on other
// servers. A repeat then gets the same value from any server, and of identical
// requests that arrive together one is issued, if that takes under 2 s.
//
// Values are stored as JSON, encrypted with a key that is made from their [Key]. [New] panics
// on a type that [encoding/json] cannot bring back whole, such as a struct with an unexported
// field. While the store is down, each server goes on from its own memory.
func WithStore(s Store, name string) Option {
	need(s != nil, "WithStore(nil): leave the option out to keep values in memory")
	need(name != "", `WithStore: give the cache a name, such as "tickets"`)
	return func(set *settings) { set.store, set.name = s, name }
}

// WithLogger replaces [slog.Default]. A cache logs only trouble with its store and
// the end of that, and never a key.
func WithLogger(logger *slog.Logger) Option {
	need(logger != nil, "WithLogger(nil): to log nothing, pass slog.New(slog.DiscardHandler)")
	return func(s *settings) { s.logger = logger }
}

// need panics unless a condition on set-up code holds.
func need(ok bool, format string, args ...any) {
	if !ok {
		panic("reuse: " + fmt.Sprintf(format, args...))
	}
}
