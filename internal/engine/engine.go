// Package engine decides calls. A call is an [Op] on a list of [Step] values, one for
// each key that it names, and a lone draw is a list of one.
//
// Every call goes the same way. A store loads each step's level, [Decide] applies the
// operation to the levels, and the store saves them. A call that must wait for its
// tokens is then held. The engine knows nothing of HTTP.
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

// Horizon is how far ahead a held call may reserve tokens in a shared store. Until
// its turn is that near it waits in its own server's queue, so a server that dies
// leaves little reserved.
const Horizon = int64(5 * time.Second)

// An Op is what a call does to its steps. Redis scripts know these by number.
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

// Together reports whether op decides its steps as one. Their keys are then
// distinct. The other operations go through their steps one by one.
func (op Op) Together() bool { return op == Take || op == Peek }

// NeedsPenalties reports whether op needs the locks of its keys.
func (op Op) NeedsPenalties() bool { return op != Charge && op != Refund }

// A Shared store keeps the counts that several servers share.
type SharedStore interface {
	// Apply loads the levels of steps, has them decided, and saves them. It does not
	// keep steps. If it returns an error, no decision was made.
	Apply(ctx context.Context, op Op, steps []Step) error
}

// An Engine decides the calls of one limiter. Make one with [Engine.Init].
type Engine struct {
	Clock  timeline.Timeline
	After  func(time.Duration) <-chan time.Time // the timer that goes with Clock
	Shared SharedStore                          // nil for counts in memory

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
	Batched      bool // a shared store may lend its tokens to this server

	Lockout *rule.Lockout // nil if it locks no key out
	WarnAt  float64       // the share of the burst whose crossing a step notes, or 0

	horizon   int64
	keys      table.Table
	penalties *table.Table // of the keys that have breaches; nil without a Lockout
	claims    atomic.Pointer[claims]
}

// Declare makes b one of e's buckets. Its tables tell owner of their upkeep.
func (e *Engine) Declare(b *Bucket, owner table.Owner) {
	b.keys.Locks, b.keys.Owner, b.horizon = &e.locks, owner, math.MaxInt64
	if e.Shared != nil {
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

	// Drawn says that a draw has brought the limit, so the key's next draw may bring another.
	Drawn bool
}

// An Owner is the API's record of a limit.
type Owner interface {
	// InForce returns the limit that now applies to a key that this one applied to, or nil
	// if none does. A held call uses it, as limits can change while it waits.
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
			s.Hash = ^s.Hash // apart from a single part with the same bytes
		}
		before = s
	}
}

// Run carries out a call and leaves the results in its steps. It returns how long
// the call was held. An error means that no decision was made.
//
// For a Refund or a Reset, [Engine.GiveBack] also looks after the calls that are held.
func (e *Engine) Run(ctx context.Context, op Op, steps []Step) (held int64, err error) {
	if err := ctx.Err(); err != nil || len(steps) == 0 {
		return 0, err
	}
	if e.lines.queued.Load() > 0 {
		e.lines.noteQueued(steps)
	}
	if e.Shared == nil {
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

// inStore gives the store a copy of steps, so that the caller's can stay on its stack.
func (e *Engine) inStore(ctx context.Context, op Op, steps []Step) error {
	for i := range steps {
		// Without the reply, what a call reserves or claims could not be given back, and a warning would be lost.
		if s := &steps[i]; op.Draws() && (s.Hold > 0 || s.InFlight() || s.Limit.Bucket.WarnAt > 0) {
			ctx = context.WithoutCancel(ctx)
			break
		}
	}
	spare := spareSteps.Get().(*[]Step)
	*spare = append((*spare)[:0], steps...)
	err := e.Shared.Apply(ctx, op, *spare)
	copy(steps, *spare)
	clear(*spare)
	spareSteps.Put(spare)
	return err
}
