// Package engine decides the calls of one limiter, and holds those that must wait. It knows nothing
// of HTTP.
//
// Start reading at [Engine.Run]. Every call goes the same way: a store loads the level of each
// step, decideChain checks and charges the steps, and the store saves the levels. The store is
// [Engine.InMemory] or a [SharedStore]. If a step must wait, Engine.hold then blocks the call until
// its turn.
//
// The package uses the words of docs/concepts.md, and these:
//
//   - A step ([Step]) is one draw inside the engine: a key, a cost and the limit in force, and
//     later the result. A call is an [Op] on a list of steps.
//   - A level ([rule.Level]) is a key's tokens at one instant.
//   - A waiter is a step of a held call. Its turn is the time at which it may go on.
//   - A line is all the waiters for one key on this server.
//   - A reservation is a charge that a waiter makes in advance. It puts the key in debt, so that
//     later calls cannot take those tokens.
//   - A queue is the part of a line that has no reservation yet, because its turn is beyond the
//     horizon; see [Step.Horizon].
//   - A settlement is a refund or charge that corrects a key after its line has changed.
//   - A claim ([Claim]) records the places that one draw has taken under a limit on calls in
//     flight.
//   - A share is the part of a limit that one server may use during an outage.
//
// Durations and times are int64 nanoseconds.
package engine

import (
	"context"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
	"github.com/ratelimit/ratelimit/internal/timeline"
)

// Horizon is how far ahead a held call may reserve tokens in a shared store. A call whose turn is
// further off waits in a queue on its own server. That way a server that dies leaves few tokens
// reserved.
const Horizon = int64(5 * time.Second)

// An Op is what a call does to its steps. The numbers must not change, because Redis's script uses
// them.
type Op uint8

// The operations.
const (
	Take   Op = iota // draw from all of the steps, or from none
	Each             // draw from each step on its own
	Peek             // decide as Take does, but change nothing
	Charge           // use the cost, however little is left
	Refund           // give the cost back, as far as the step's receipt allows
	Reset            // give all of the key's tokens back, and then use the cost
)

// Draws reports whether op charges the steps that have room.
func (op Op) Draws() bool { return op == Take || op == Each }

// Together reports whether op decides its steps as one chain, whose keys must be distinct. The
// other operations apply to their steps one by one.
func (op Op) Together() bool { return op == Take || op == Peek }

// NeedsPenalties reports whether op reads or changes the lockouts of its keys.
func (op Op) NeedsPenalties() bool { return op != Charge && op != Refund }

// A SharedStore keeps the counts that several servers share. Package fleet implements it.
type SharedStore interface {
	// Apply loads the levels of steps, has them decided, and saves them. It does not
	// keep steps. If it returns an error, no decision was made.
	Apply(ctx context.Context, op Op, steps []Step) error
}

// An Engine decides the calls of one limiter. Make one with [Engine.Init].
type Engine struct {
	Clock timeline.Timeline
	After func(time.Duration) <-chan time.Time // the timer that goes with Clock
	Store SharedStore                          // nil for counts in memory

	seed  maphash.Seed
	locks table.Locks
	lines lines
}

// Init makes e ready for buckets that hold up to maxKeys keys in memory.
func (e *Engine) Init(maxKeys int) {
	e.seed, e.locks = maphash.MakeSeed(), table.NewLocks(maxKeys)
}

// A Bucket is a named set of keys. Make one with [Engine.Declare].
type Bucket struct {
	Name         string
	Index        int  // counts the buckets of an engine, from 0
	CountRefused bool // it keeps its charge when a later step refuses
	Shadow       bool // it never refuses or holds a call
	Batched      bool // a server may borrow its tokens from a shared store in advance

	Lockout *rule.Lockout // nil if it locks no key out
	WarnAt  float64       // the fraction of the burst at which to warn, or 0; see Step.Crossed

	horizon   int64        // how far ahead its held calls may reserve
	keys      table.Table  // the counts
	penalties *table.Table // the keys that have been locked out; nil without a Lockout
	claims    atomic.Pointer[claims]
}

// Declare makes b one of e's buckets. owner is told when b forgets keys or tidies its memory.
func (e *Engine) Declare(b *Bucket, owner table.Owner) {
	b.keys.Locks, b.keys.Owner, b.horizon = &e.locks, owner, math.MaxInt64
	if e.Store != nil {
		b.horizon = Horizon
	}
	if b.Lockout != nil {
		b.penalties = &table.Table{Locks: &e.locks, Owner: owner}
	}
}

// Shards returns how many shards a table has; see [table.Owner].
func (e *Engine) Shards() int { return e.locks.Shards() }

// Len returns how many keys b holds in memory.
func (b *Bucket) Len() int { return b.keys.Len() + b.claims.Load().keys(b.keys.Locks) }

// A Limit is a rate in one bucket. It does not change once made.
type Limit struct {
	rule.Rate
	Bucket *Bucket
	Owner  Owner

	// Drawn says that the limit came with a draw, so the key's next draw may have a different one.
	Drawn bool
}

// An Owner is the root package's record of a limit.
type Owner interface {
	// InForce returns the limit that now applies to a key that was under this limit, or nil if the
	// key is now unlimited. Held calls ask, because limits can change while they wait.
	InForce(key string, joined bool) *Limit

	// Equal reports whether other stands for the same limit.
	Equal(other Owner) bool
}

// Hash sets the Hash of each step. A key has the same hash in all of e's buckets, so a
// chain for one key is hashed once.
func (e *Engine) Hash(steps []Step) {
	var before *Step
	for i := range steps {
		s := &steps[i]
		if before != nil && before.Joined == s.Joined && before.Key == s.Key {
			s.Hash = before.Hash
		} else if s.Hash = maphash.String(e.seed, s.Key); s.Joined {
			s.Hash = ^s.Hash // so that it differs from a one-part key with the same bytes
		}
		before = s
	}
}

// Run carries out a call and leaves the results in its steps. It blocks while the call is held, and
// returns for how long it was. An error means that no decision was made.
//
// For a Refund or a Reset use [Engine.GiveBack], which also moves held calls up.
func (e *Engine) Run(ctx context.Context, op Op, steps []Step) (held int64, err error) {
	if err := ctx.Err(); err != nil || len(steps) == 0 {
		return 0, err
	}
	if e.lines.queued.Load() > 0 {
		e.lines.noteQueued(steps)
	}
	if e.Store == nil {
		e.InMemory(op, steps, e.Clock.Now())
	} else if err := e.inStore(ctx, op, steps); err != nil {
		return 0, err
	}
	for i := range steps {
		if steps[i].waits() {
			return e.hold(ctx, op, steps)
		}
	}
	return 0, nil
}

var spareSteps = sync.Pool{New: func() any { return new([]Step) }}

// inStore has the shared store decide steps. It passes a copy, so that the caller's slice does not
// escape to the heap.
func (e *Engine) inStore(ctx context.Context, op Op, steps []Step) error {
	for i := range steps {
		// Such a call must wait for the store's reply even if it is cancelled. Otherwise it could
		// not give back a reservation or a claim, and a warning could be lost.
		if s := &steps[i]; op.Draws() && (s.Hold > 0 || s.InFlight() || s.Limit.Bucket.WarnAt > 0) {
			ctx = context.WithoutCancel(ctx)
			break
		}
	}
	spare := spareSteps.Get().(*[]Step)
	*spare = append((*spare)[:0], steps...)
	err := e.Store.Apply(ctx, op, *spare)
	copy(steps, *spare)
	clear(*spare)
	spareSteps.Put(spare)
	return err
}
