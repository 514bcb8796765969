package ratelimit

import (
	"cmp"
	"context"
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

	stored    atomic.Pointer[storedBook]    // see book
	observing atomic.Pointer[[]func(Event)] // nil if there is no observer

	mu      sync.Mutex // guards buckets and byOwner, and is held to add an observer
	buckets []*Bucket
	byOwner map[string]*Bucket

	countsAttempts atomic.Bool // CountAttempts is in use, so a context may hold an attempt
	countsPlaces   atomic.Bool // some bucket is for calls in flight
	proxyWatch     proxyWatch

	authLog  throttle // of the line about authentication that fails
	faultLog throttle // of the lines about draws that are not valid
	causeLog throttle // of the line about a new cause of an outage
	debtLog  throttle // of the line about use that will not be charged to the store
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
	l := &Limiter{settings: s, byOwner: map[string]*Bucket{}}
	l.proxyWatch.init(l.proxies.header)
	l.engine.Init(l.maxKeys)
	if l.engine.After = time.After; l.clock != nil {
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

// WithClock replaces the system's clock, which also works inside testing/synctest.
// A clock that steps back creates no tokens: a step of up to 5 s is waited out,
// and after a longer one counting goes on from the new time. A shared store counts
// by its own clock.
func WithClock(c Clock) Option {
	need(c != nil, "WithClock(nil): leave the option out to use the system's clock")
	return func(s *settings) { s.clock = c }
}

// Now returns the time that l counts by. With a shared store that is the store's, as far as l knows it.
func (l *Limiter) Now() time.Time {
	if l.server != nil {
		return time.Unix(0, l.server.Now())
	}
	return time.Unix(0, l.engine.Clock.Now().Unix())
}

// WithMaxKeys bounds the keys that each bucket holds in memory, at about 35 bytes
// each. The default is 1,100,000. Near the bound a bucket forgets the keys that have
// used least, and says so in the log and to the observer. It never refuses a new key.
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

// Take decides one call, which draws from each bucket in order. It stops at the
// first that refuses, and a refused call costs nothing; see [CountRefused] for
// the exception. Draws for the same bucket and key add up.
//
// A refusal is not an error. An error means that no decision was made: ctx is
// done, a draw is not valid, there are more than 1,000 draws, or a shared store
// is unavailable; see [ErrUnavailable].
func (l *Limiter) Take(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Take, draws, &d, joinsAttempt|releases)
	return d, err
}

// Wait holds a call until its draws have room, as [Draw.HoldUpTo] does, and returns nil
// only if it was admitted. If room will not come before the deadline of ctx, Wait returns at
// once, with an error that is [context.DeadlineExceeded]. Its other errors are those
// of [Limiter.Take], one for a call that waiting cannot help, and one for a limit of [AtOnce],
// whose places nothing could free.
func (l *Limiter) Wait(ctx context.Context, draws ...Draw) error {
	held := make([]Draw, 0, inlineDraws)
	for _, draw := range draws {
		held = append(held, draw.HoldUpTo(Forever))
	}
	var d Decision
	_, err := l.decide(ctx, engine.Take, held, &d, joinsAttempt)
	if err != nil || d.Allowed {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && d.RetryAfter > 0 && d.RetryAfter >= time.Until(deadline) {
		return fmt.Errorf("ratelimit: bucket %q has no room for %v: %w", d.Bucket, d.RetryAfter, context.DeadlineExceeded)
	}
	return fmt.Errorf("ratelimit: bucket %q refused the call: %v", d.Bucket, d.Reason)
}

// Peek returns the decision that [Limiter.Take] would make now, but changes nothing
// and does not wait. So its figures are those from before the draws.
//
// A changed limit applies to a key from its next call, and a peek is not a call. Until
// then the key refills at its old rate, whatever waits Peek reports. Nor is a peek a breach,
// so its wait leaves out a [Lockout] that Take would begin.
func (l *Limiter) Peek(ctx context.Context, draws ...Draw) (d Decision, err error) {
	_, err = l.decide(ctx, engine.Peek, draws, &d, releases)
	return d, err
}

// Charge records usage that is known only afterwards, such as bytes sent. It is
// never refused, and works on a context that is done. It may leave a key in debt,
// which later calls must wait off. A debt is capped at 120 years and 10^15 tokens.
// Places cannot be charged; see [AtOnce].
func (l *Limiter) Charge(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, engine.Charge, draws, nil)
}

// Refund gives back the cost of draws to their keys, for a call that was admitted with
// the decision d. It works on a context that is done.
//
// A key gets back no more than that call took from it, and no more than would still be
// in use if no call had come after it. So tokens that have refilled since do not come
// back a second time, and a fixed window's refund ends with the window. A refusal, or
// the decision of [Limiter.Peek], gives nothing back. A draw that brought its own limit
// need not bring it again.
//
// Refund each draw once: a repeat is not detected.
func (l *Limiter) Refund(ctx context.Context, d Decision, draws ...Draw) error {
	if !d.Allowed {
		return nil
	}
	if a := l.attemptOf(ctx); a != nil {
		a.drop(&d)
	}
	return l.adjust(ctx, engine.Refund, draws, &d)
}

// Reset gives the keys of draws all of their tokens back, whatever the costs, and ends their
// lockouts. It works on a context that is done. While a shared store is down, it resets this server's own
// count and returns an error.
func (l *Limiter) Reset(ctx context.Context, draws ...Draw) error {
	return l.adjust(ctx, engine.Reset, draws, nil)
}

// uncancelled is [context.WithoutCancel], but allocates only if ctx can end.
func uncancelled(ctx context.Context) context.Context {
	if ctx.Done() == nil {
		return ctx
	}
	return context.WithoutCancel(ctx)
}

// maxDraws is the most draws in one call. Redis decides that many well within its timeout.
const maxDraws = 1000

var errTooManyDraws = fmt.Errorf("ratelimit: a call takes at most %d draws", maxDraws)

// A source says what the maker of a call does with it.
type source uint8

const (
	joinsAttempt source = 1 << iota // it is the user's code; see [Limiter.CountAttempts]
	releases                        // it can free places, or takes none
	lasts                           // it is sure to free them, so they need not lapse
)

// decide applies Take or Peek to a chain of draws, and fills in d, which is zero. A caller
// with one draw may pass nil if it needs no figures.
func (l *Limiter) decide(ctx context.Context, op engine.Op, draws []Draw, d *Decision, by source) (allowed bool, _ error) {
	// The cases differ only in where the steps are kept. Clearing more room than a call needs would show in its time.
	var steps []engine.Step
	var spare *[]engine.Step
	switch n := len(draws); {
	case n == 1:
		steps = make([]engine.Step, 1)
	case n <= inlineDraws:
		steps = make([]engine.Step, inlineDraws)
	case n > maxDraws:
		return false, errTooManyDraws
	default:
		spare = borrowSteps(n)
		steps = *spare
	}
	steps, err := l.prepare(ctx, op, draws, steps, by)
	if err != nil {
		return false, err
	}
	held, err := l.engine.Run(ctx, op, steps)
	if err != nil {
		l.observeEnded(ctx, steps)
		return false, err
	}
	if l.isObserved() && op == engine.Take {
		l.observe(ctx, steps, held)
	}
	if d == nil {
		return len(steps) == 0 || !steps[0].Refuses(), nil
	}
	if d.summarize(steps, held); spare != nil {
		returnSteps(spare)
	}
	if by&joinsAttempt != 0 && l.countsAttempts.Load() {
		l.joinAttempt(ctx, d, draws)
	}
	return d.Allowed, nil
}

var spareSteps = sync.Pool{New: func() any { return new([]engine.Step) }}

// borrowSteps returns n zero steps, for returnSteps to take back.
func borrowSteps(n int) *[]engine.Step {
	steps := spareSteps.Get().(*[]engine.Step)
	*steps = slices.Grow((*steps)[:0], n)[:n]
	return steps
}

func returnSteps(steps *[]engine.Step) {
	clear(*steps)
	spareSteps.Put(steps)
}

// adjust applies Charge, Refund or Reset to draws. A Refund is for the call with the decision d.
func (l *Limiter) adjust(ctx context.Context, op engine.Op, draws []Draw, d *Decision) error {
	ctx = uncancelled(ctx)
	steps := make([]engine.Step, inlineDraws)
	if n := len(draws); n > maxDraws {
		return errTooManyDraws
	} else if n > inlineDraws {
		steps = make([]engine.Step, n)
	}
	by := releases
	if op == engine.Charge {
		by = 0
	}
	steps, err := l.prepare(ctx, op, draws, steps, by)
	switch {
	case err != nil:
		return err
	case op == engine.Charge:
		if _, err = l.engine.Run(ctx, op, steps); err == nil && l.isObserved() {
			l.observe(ctx, steps, 0)
		}
		return err
	case op == engine.Reset:
		for i := range steps {
			steps[i].Cost = 0
		}
	default:
		if steps, err = l.boundRefunds(ctx, steps, d); err != nil {
			return err
		}
	}
	return l.engine.GiveBack(ctx, op, steps)
}

// boundRefunds limits steps to what the call with the decision d may get back. It
// drops those whose keys that call took nothing from.
func (l *Limiter) boundRefunds(ctx context.Context, steps []engine.Step, d *Decision) ([]engine.Step, error) {
	kept := steps[:0]
	for i := range steps {
		if e, origin := d.find(steps[i].ID(), i); e != nil && e.Taken > 0 {
			s := &steps[i]
			if s.Origin = origin; !s.Limit.Drawn {
				s.Limit = cmp.Or(e.limit.Owner.InForce(s.Key, s.Joined), e.limit)
			}
			kept = append(kept, *s)
			if err := l.engine.BoundRefund(ctx, &kept[len(kept)-1], &e.Figures, e.limit); err != nil {
				return nil, err
			}
		}
	}
	return kept, nil
}

// TakeBatch decides each draw on its own, those that cannot be shed first, and
// returns the decisions in the order of the draws. The whole batch is decided on
// arrival, and then waits once for the draws that are held.
//
// The RetryAfter of a refused draw allows for the refused draws that were decided
// before it. The errors are those of [Limiter.Take].
func (l *Limiter) TakeBatch(ctx context.Context, draws ...Draw) ([]Decision, error) {
	if len(draws) > maxDraws {
		return nil, errTooManyDraws
	}
	decisions, spare := make([]Decision, len(draws)), borrowSteps(len(draws))
	steps := *spare
	order := make([]*Decision, 0, len(draws)) // the decision of each step
	for _, sheds := range [...]bool{false, true} {
		for i := range draws {
			if draws[i].sheds() != sheds {
				continue
			}
			d := &decisions[i]
			switch limited, err := l.prepare(ctx, engine.Each, draws[i:i+1], steps[len(order):], releases); {
			case err != nil:
				return nil, err
			case len(limited) == 0:
				d.summarize(nil, 0)
			default:
				order = append(order, d)
			}
		}
	}
	steps = steps[:len(order)]
	held, err := l.engine.Run(ctx, engine.Each, steps)
	if err != nil {
		l.observeEnded(ctx, steps)
		return nil, err
	}
	engine.Stagger(steps)
	for i, d := range order {
		if d.summarize(steps[i:i+1], held); !d.Allowed && d.Reason != NeverFits {
			d.RetryAfter = max(d.RetryAfter, time.Duration(steps[i].Wait))
		}
	}
	if l.isObserved() {
		l.observe(ctx, steps, held)
	}
	returnSteps(spare)
	for i := range decisions {
		l.joinAttempt(ctx, &decisions[i], draws[i:i+1])
	}
	return decisions, nil
}
