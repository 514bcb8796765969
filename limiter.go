package ratelimit

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/fleet"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/route"
)

// A Limiter decides calls. Its buckets share its clock, its store and its way of
// answering HTTP requests. Make one with [New]. It is safe for concurrent use, and
// needs no closing.
type Limiter struct {
	engine engine.Engine
	settings
	reporter response.Reporter
	server   *fleet.Server // nil for counts in memory

	stored    atomic.Pointer[storedBook]    // see overrideBook
	observing atomic.Pointer[[]func(Event)] // nil if there is no observer

	mu          sync.Mutex // guards buckets and byStoreName, and is held to add an observer
	buckets     []*Bucket
	byStoreName map[string]*Bucket

	countsAttempts atomic.Bool // CountAttempts is in use, so a context may hold an attempt
	countsPlaces   atomic.Bool // some bucket is for calls in flight
	proxyWatch     proxyWatch

	// Each of these keeps one kind of log line to once a minute.
	authLog      throttle // authentication fails
	faultLog     throttle // a draw or a stored override is not valid
	causeLog     throttle // an outage has a new cause
	writeBackLog throttle // some of what was used in an outage will not be written back
}

// An Option configures a [Limiter] as [New] makes it. An option that is given a value
// it cannot use panics, and says what to write instead.
type Option func(*settings)

// settings are what options choose. They do not change once New has returned.
type settings struct {
	clock      Clock // nil for the system's
	maxKeys    int
	store      Store // nil for counts in memory
	failClosed bool

	observers []func(Event)
	alerts    []alertHook
	logger    *slog.Logger // nil for the default

	style        *response.Style
	headerFunc   func(http.Header, Decision) // for a user's own style
	refusal      func(http.ResponseWriter, *http.Request, Decision)
	proxies      proxies
	ipv6Prefix   int
	exemptRanges []netip.Prefix
	exemptRoutes route.Set
}

// New returns a limiter. With no options it counts in memory, on the system's
// clock, trusts no proxy, and writes the default headers.
func New(opts ...Option) *Limiter {
	s := settings{maxKeys: 1_100_000, style: response.Default, ipv6Prefix: defaultIPv6Prefix}
	for _, opt := range opts {
		need(opt != nil, "an Option is nil: leave it out")
		opt(&s)
	}
	need(s.proxies.header == "" || s.proxies.trustsAny(),
		"WithForwardedHeader(%q): the header is read only from a trusted proxy: add WithTrustedProxies or WithTrustedSocket", s.proxies.header)
	s.proxies.header = cmp.Or(s.proxies.header, "X-Forwarded-For")
	l := &Limiter{settings: s, byStoreName: map[string]*Bucket{}}
	l.proxyWatch.init(l.proxies.header)
	l.engine.Init(l.maxKeys)
	l.engine.After = time.After
	if l.clock != nil {
		l.engine.Clock.Injected, l.engine.After = l.clock.Now, l.clock.After
	}
	l.connectStore()
	l.reporter = response.Reporter{Style: l.style, Now: func() time.Time { return time.Unix(0, l.engine.Clock.Now().Unix()) }}
	if l.refusal == nil {
		l.refusal = defaultRefusal(l.style)
	}
	for _, observe := range l.observers {
		l.Observe(observe)
	}
	for _, hook := range l.alerts {
		l.Observe(newAlerter(l, hook).observe)
	}
	return l
}

// A Clock tells the time and waits. The Mock of github.com/benbjohnson/clock is one.
type Clock interface {
	Now() time.Time
	After(time.Duration) <-chan time.Time
}

// WithClock makes the limiter read the time from c, for tests. The default is the system's
// clock, which also works inside testing/synctest. A shared store always counts by its own clock.
//
// A clock that steps back creates no tokens. After a step of up to 5 s the refill pauses until
// the clock has caught up. After a longer one it goes on from the new time.
func WithClock(c Clock) Option {
	need(c != nil, "WithClock(nil): leave the option out to use the system's clock")
	return func(s *settings) { s.clock = c }
}

// Now returns the current time by the clock that l counts by. With a shared store that is the
// store's clock, as estimated from the store's last answer.
func (l *Limiter) Now() time.Time {
	if l.server != nil {
		return time.Unix(0, l.server.Now())
	}
	return time.Unix(0, l.engine.Clock.Now().Unix())
}

// WithMaxKeys sets the most keys that each bucket holds in memory, at about 38 bytes each.
// The default is 1,100,000. A bucket never refuses a new key. Near the bound it forgets the
// keys that have used least, which makes them full again, and tells the log and the observer.
func WithMaxKeys(n int) Option {
	need(1 <= n && n <= 1e9, "WithMaxKeys(%d): write a number from 1 to 1,000,000,000", n)
	return func(s *settings) { s.maxKeys = n }
}

// need panics unless a condition on set-up code holds.
func need(ok bool, format string, args ...any) {
	if !ok {
		panic("ratelimit: " + fmt.Sprintf(format, args...))
	}
}

// Buckets returns the buckets of l, in the order in which they were declared.
func (l *Limiter) Buckets() []*Bucket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.buckets)
}
