// Package fleet decides a limiter's calls in a store that it shares with other servers.
//
// It holds all that is the same for every store: how a call becomes a change to stored
// values, what is answered without a round trip, and what happens in an outage.
// Package link carries the changes to the store.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// ErrUnavailable is wrapped by the error of a call that the store did not decide.
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

// Events hears what happens with a store.
type Events interface {
	Called(ctx context.Context, took time.Duration, err error)
	FellBack(ctx context.Context, err error)
	FailedClosed(ctx context.Context, err error)
	Down(err error)
	StillDown(err error) // the cause has changed
	Up()
	Forgot(bucket *engine.Bucket, keys int) // what they used in an outage
}

// A Server is one limiter's part in a fleet.
type Server struct {
	link     *link.Link
	memory   *engine.Engine // holds a copy of what the store has said, for an outage
	events   Events
	listener link.Listener
	began    time.Time

	declaring sync.Mutex
	buckets   atomic.Pointer[[]*bucket] // by engine.Bucket.Index

	// A call has a channel, which must stay within its synctest bubble, so servers share no pool.
	spareCalls sync.Pool

	copies     copies
	census     census
	writeBacks writeBacks
	leases     leases
	loans      loans
	refusals   refusals
	rivals     rivals

	reporting sync.Mutex // guards told
	reported  error      // the cause of the outage that events has heard of, or nil
	down      atomic.Bool
}

// New returns a server on store. It remembers the use of up to maxKeys keys through an outage.
func New(store link.Store, memory *engine.Engine, maxKeys int, events Events) *Server {
	s := &Server{link: link.To(store), memory: memory, events: events, began: time.Now()}
	s.buckets.Store(new([]*bucket))
	s.spareCalls.New = func() any { return new(call) }
	s.writeBacks.most = min(maxKeys, maxWriteBacks)
	s.listener = link.Listener{Changed: s.linkChanged, Waiting: func() bool { return s.hasWriteBacks() || s.leases.count.Load() > 0 }}
	s.link.UseScript(script{})
	s.link.Listen(&s.listener)
	return s
}

// Link returns the link to the server's store.
func (s *Server) Link() *link.Link { return s.link }

// BucketSettings say how a bucket is kept in the store.
type BucketSettings struct {
	// Owner goes into the names of the bucket's keys. A key that is not there is read under
	// Formerly instead, if the value there has the same rate, and no bucket has that owner now.
	Owner, Formerly string

	InOutage Mode
}

type bucket struct {
	BucketSettings
	servers atomic.Int64 // that use it, or 0 if that is not known
	bits    filter       // stands for its owner in the census
}

// The marks that go before a bucket's owner in the names of what is not a count that refills.
const slidingPrefix, inFlightPrefix, lockoutPrefix = "~", "=", "^"

// Declare adds a bucket. Buckets come in the order of their indexes.
func (s *Server) Declare(settings BucketSettings) {
	s.declaring.Lock()
	defer s.declaring.Unlock()
	s.link.Own(settings.Owner)
	b := &bucket{BucketSettings: settings, bits: filterOf(s.link.Sum("", key.Key{First: settings.Owner}))}
	s.buckets.Store(new(append(*s.buckets.Load(), b)))
	s.census.askedAt.Store(0)
}

func (s *Server) bucketOf(limit *engine.Limit) *bucket {
	return (*s.buckets.Load())[limit.Bucket.Index]
}

// codeOf returns a hash of a step's bucket and key. A map finds it faster than an [engine.ID].
func codeOf(s *engine.Step) uint64 { return s.Hash + uint64(s.Limit.Bucket.Index) }

// elapsed returns a time above 0 on the system's monotonic clock.
func (s *Server) elapsed() time.Duration { return time.Since(s.began) + 1 }

// A moment is a reading of the limiter's clock and, if that is an injected one, of the system's.
type moment struct{ unix, elapsed int64 }

func (s *Server) moment() moment {
	m := moment{unix: s.memory.Clock.Now().Unix()}
	if s.memory.Clock.Injected != nil {
		m.elapsed = int64(s.elapsed())
	}
	return m
}

// since returns the time from earlier to m, by whichever clock has run further. It
// reports whether that is below life and the limiter's clock has not stepped back.
func (m moment) since(earlier moment, life time.Duration) (age int64, fresh bool) {
	age = max(m.unix-earlier.unix, m.elapsed-earlier.elapsed)
	return age, m.unix >= earlier.unix && age < int64(life)
}

// Apply implements [engine.Shared].
func (s *Server) Apply(ctx context.Context, op engine.Op, steps []engine.Step) error {
	if op.Draws() && (s.answerFromLoans(op, steps) || s.answerFromRefusals(op, steps)) {
		return nil
	}
	began, c := s.elapsed(), s.newCall(op, steps)
	s.census.note(s, began)
	if err := s.sendWriteBacksOf(ctx, c); err != nil {
		return err
	}
	if err := s.storeLeasesOf(ctx, c); err != nil {
		return err
	}
	if op == engine.Refund {
		s.boundRefunds(c)
	}
	s.rivals.recall(c, began)
	changes, loanCalls := s.refusals.changesTo(steps), s.startLoans(c)
	err := s.run(ctx, c)
	if s.finishLoans(ctx, loanCalls); err == nil {
		s.updateAccounts(c)
		copy(steps, c.decided)
	}
	s.noteChanges(op, steps)
	if err == nil && c.trace.cause == nil && op.Draws() {
		s.noteRefusal(c, changes)
	}
	decided := err == nil && c.trace.cause == nil
	if err = s.reportCall(ctx, c, s.elapsed()-began, err); decided {
		s.recycle(c)
	}
	return err
}

// A call is an operation on its way to the store and back. It owns its steps.
type call struct {
	op        engine.Op
	steps     []engine.Step
	storeKeys []storeKey // for each step
	trace     *trace     // shared with the calls that it is split into
	job       link.Job

	convert    bool // a Peek that puts its keys under their limits, for the end of a refused chain
	background bool // a write-back, or a dealing in loans: it lowers no limit and never falls back

	sentAt int64 // the store's time as far as it is known, for a call that needs a calendar's window

	loan booking // for a call of one step that borrows tokens, or settles a loan

	at []int // for a piece of another call: the index there of each step

	// What it came to.
	decided   []engine.Step
	sightings []sighting

	ownTrace trace
	names    []string // room for job.Keys
}

// A storeKey is what a step needs in the store.
type storeKey struct {
	name, formerly string
	penalty        string // the name of the key's lock, if the call needs that

	// formerAt and penaltyAt are the indexes of those names in the call's job, or 0 if they are not in it.
	formerAt, penaltyAt int
	penaltyValue        []byte // see Server.readPenalty

	// These are for a key that has a rival; see rivals.go.
	mayYield bool
	under    *rule.Rate

	// busyUntil is set in an outage. It is when the key would have had all of its tokens back
	// without this step, on the store's clock.
	busyUntil int64
}

// A story is what happened to a call on its way.
type trace struct {
	waited, fellBack bool
	cause            error // why the store did not decide some of it
}

// recycle lets a later call use the memory of c, which the store has decided.
func (s *Server) recycle(c *call) {
	if c.job.Recycle() {
		clear(c.steps)
		clear(c.storeKeys)
		c.decided, c.sightings, c.ownTrace = nil, nil, trace{}
		s.spareCalls.Put(c)
	}
}

func (s *Server) newCall(op engine.Op, steps []engine.Step) *call {
	c := s.spareCalls.Get().(*call)
	c.op, c.trace, c.steps, c.storeKeys = op, &c.ownTrace, append(c.steps[:0], steps...), slices.Grow(c.storeKeys[:0], len(steps))[:len(steps)]
	var digest link.Digest
	for i := range steps {
		step, b := &steps[i], s.bucketOf(steps[i].Limit)
		if i == 0 || step.Key != steps[i-1].Key || step.Joined != steps[i-1].Joined {
			digest = s.link.Digest(key.Of(step.Key, step.Joined))
		}
		switch k := &c.storeKeys[i]; step.Limit.Kind {
		case rule.Sliding:
			k.name = s.link.Name(slidingPrefix+b.Owner, digest)
		case rule.InFlight:
			k.name = s.link.Name(inFlightPrefix+b.Owner, digest)
		default:
			if k.name = s.link.Name(b.Owner, digest); b.Formerly != "" && !s.link.IsOwned(b.Formerly) {
				k.formerly = s.link.Name(b.Formerly, digest)
			}
		}
		if step.Limit.Bucket.Lockout != nil && op.NeedsPenalties() {
			c.storeKeys[i].penalty = s.link.Name(lockoutPrefix+b.Owner, digest)
		}
	}
	return c
}

// reportCall tells the events what happened to c, and returns the error for its caller.
func (s *Server) reportCall(ctx context.Context, c *call, took time.Duration, err error) error {
	for s.down.Load() != (s.link.Outage() != nil) && s.reporting.TryLock() { // an observer may have made this call
		s.reportOutage()
		s.reporting.Unlock()
	}
	if err != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, ErrUnavailable) {
		return err
	}
	if c.trace.waited {
		s.events.Called(ctx, max(took, 1), c.trace.cause)
	}
	switch {
	case err != nil:
		s.events.FailedClosed(ctx, c.trace.cause)
	case c.trace.fellBack:
		s.events.FellBack(ctx, c.trace.cause)
		if c.op == engine.Reset { // the operator's own act, so they hear that it did not reach the store
			return unavailable(c.trace.cause)
		}
	}
	return err
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// linkChanged leaves it to a call to tell of a new outage. One that meets no call is no news,
// as when a program has closed its client.
func (s *Server) linkChanged() {
	if s.down.Load() { // otherwise holding the lock would keep a call from telling
		if s.reporting.Lock(); s.reported != nil {
			s.reportOutage()
		}
		s.reporting.Unlock()
	}
	if s.link.Outage() == nil {
		s.memory.AskAgain()
	}
	go s.renewLeases()
	s.sendWriteBacks()
}

// tell tells the events, once, that an outage has begun or ended. The caller holds s.telling.
func (s *Server) reportOutage() {
	before, err := s.reported, s.link.Outage()
	s.reported = err
	s.down.Store(err != nil)
	switch {
	case before == nil && err != nil:
		s.events.Down(err)
	case before != nil && err == nil:
		s.events.Up()
	case err != nil && !link.IsSilence(err) && rootCause(err) != rootCause(before):
		s.events.StillDown(err)
	}
}

// rootCause returns the text of the innermost error, which names no port or other passing detail.
func rootCause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
