// Package fleet decides a limiter's calls in a store that it shares with other servers.
//
// It has everything that is the same for all stores: how a call becomes a change to stored values,
// which calls are answered without a round trip, and what happens in an outage. Package link
// carries the changes to the store.
//
// Start reading at [Server.Apply]. It wraps the engine's steps in a call (call.go) and sends that
// as a job (run.go). The job decides the steps on the stored values (decide.go, or script.go for
// Redis). If the store is down, the fallback decides them (outage.go).
//
// The package uses the words of package engine, and these:
//
//   - A key is a user's key in one bucket. A store key is a name in the store, and an owner is the
//     part of that name that stands for the bucket.
//   - A piece is part of a call whose keys the store cannot change atomically (pieces.go).
//   - A loan is tokens of a batched bucket that a server takes in advance, and then spends without
//     asking the store (loans.go).
//   - A flood is one call that is refused again and again. The server answers it from memory
//     (refusals.go).
//   - A lease is the store's record of the places that one call occupies. It expires unless the
//     server renews it (leases.go, places.go).
//   - A write-back is what a server decided on its own, and has yet to tell the store
//     (writeback.go).
//   - The census counts the servers that use each bucket, so that each knows its share of a limit
//     in an outage (census.go).
//   - A rival is a different limit that another server applies to the same key (rivals.go).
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

// Events is told what happens with a store. The root package passes it on to observers and the log.
type Events interface {
	Called(ctx context.Context, took time.Duration, err error)
	FellBack(ctx context.Context, err error)
	FailedClosed(ctx context.Context, err error)
	Down(err error)
	StillDown(err error) // the cause has changed
	Up()
	Forgot(bucket *engine.Bucket, keys int) // their write-backs were dropped for lack of room
}

// A Server is one limiter's part in a fleet.
type Server struct {
	link     *link.Link
	memory   *engine.Engine // holds copies of the store's levels, for the fallback
	events   Events
	listener link.Listener
	began    time.Time

	declaring sync.Mutex
	buckets   atomic.Pointer[[]*bucket] // by engine.Bucket.Index

	// A call holds a channel, which must not leave its synctest bubble. So each server has its own
	// pool.
	spareCalls sync.Pool

	copies     copies
	census     census
	writeBacks writeBacks
	leases     leases
	loans      loans
	refusals   refusals
	rivals     rivals

	reporting sync.Mutex  // guards reported
	reported  error       // the cause of the outage that events was last told of, or nil
	down      atomic.Bool // reported != nil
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
	// Owner stands for the bucket in its store keys. Formerly is the owner that an earlier release
	// used. A key with no value under Owner takes over its value under Formerly, provided that the
	// rate is the same and no declared bucket has Formerly as its Owner.
	Owner, Formerly string

	InOutage Mode
}

type bucket struct {
	BucketSettings
	servers atomic.Int64 // how many servers use it, or 0 if that is not known
	bits    filter       // stands for the bucket in the census
}

// These go before a bucket's owner in the store keys of sliding windows, places and penalties.
const slidingPrefix, inFlightPrefix, lockoutPrefix = "~", "=", "^"

// Declare adds a bucket. The caller declares buckets in the order of their indexes.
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

// A moment is a reading of the limiter's clock. If that clock is an injected one, it also has a
// reading of the system's, so that loans and refusals expire even while a mock clock stands still.
type moment struct{ unix, elapsed int64 }

func (s *Server) moment() moment {
	m := moment{unix: s.memory.Clock.Now().Unix()}
	if s.memory.Clock.Injected != nil {
		m.elapsed = int64(s.elapsed())
	}
	return m
}

// since returns the time from earlier to m, by whichever clock has run further. fresh reports
// whether that is less than life, and the limiter's clock has not stepped back.
func (m moment) since(earlier moment, life time.Duration) (age int64, fresh bool) {
	age = max(m.unix-earlier.unix, m.elapsed-earlier.elapsed)
	return age, m.unix >= earlier.unix && age < int64(life)
}

// Apply implements [engine.SharedStore]. It answers from a loan or a remembered refusal if it can.
// Otherwise it first sends anything that the store has missed about the call's keys, then sends the
// call, and finally updates its loans and refusals from the reply.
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

// A call is an operation on its way to the store and back. It has its own copy of the steps,
// because the link may go on using them after the caller has given up.
type call struct {
	op        engine.Op
	steps     []engine.Step
	storeKeys []storeKey // one for each step
	trace     *trace     // shared with the call's pieces
	job       link.Job

	convert    bool // it is a Peek that still converts its keys to their limits, as the rest of a refused chain must
	background bool // it is a write-back or is about a loan, so it lowers no limit and never falls back

	sentAt int64 // an estimate of the store's time, set if the script needs a calendar's window

	loan booking // for a call of one step that borrows or returns tokens

	at []int // for a piece: the index of each of its steps in the whole call

	// The result.
	decided   []engine.Step
	sightings []sighting

	ownTrace trace    // what trace points to, unless the call is a piece or in the background
	names    []string // backs job.Keys
}

// A storeKey holds the names under which a step's key is stored, and what the call knows about it.
type storeKey struct {
	name, formerly string // of the count; see [BucketSettings] for formerly
	penalty        string // of the key's penalty, if the call needs that

	// formerAt and penaltyAt are the indexes of those names in the call's job, or 0 if they are not in it.
	formerAt, penaltyAt int
	penaltyValue        []byte // see Server.readPenalty

	// These are for a key that has a rival; see rivals.go.
	mayYield bool
	under    *rule.Rate

	// busyUntil is set in an outage. It is when the key would have been full without this step, on
	// the store's clock.
	busyUntil int64
}

// A trace records what happened to a call on its way, for the events.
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

// newCall returns a call with a copy of steps, and the store keys of each.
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
	for s.down.Load() != (s.link.Outage() != nil) && s.reporting.TryLock() { // TryLock, because an observer that is being told may have made this call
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
		if c.op == engine.Reset { // an operator must learn that a reset did not reach the store
			return unavailable(c.trace.cause)
		}
	}
	return err
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }

// linkChanged is called when a node of the store goes down or comes back. It reports only changes
// to an outage that is already known, and leaves a new outage for the next call to report. That
// keeps quiet about an outage that affects no call, as when a program has closed its client.
func (s *Server) linkChanged() {
	if s.down.Load() { // if not, holding the lock could make a call skip its report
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

// reportOutage tells the events if an outage has begun, ended or changed its cause since the last
// report. The caller holds s.reporting.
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
