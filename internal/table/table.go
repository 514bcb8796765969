// Package table keeps the state of each key of a bucket, in bounded memory.
//
// A table stores a 63-bit hash of each key, not the key itself. Start reading at [Table.Load] and
// [Table.Save], which the engine calls while it holds the key's lock from [Locks].
//
//   - A slot holds one key. It has no pointers, so the garbage collector need not scan it.
//   - A shard is a small hash table of up to a few thousand keys.
//   - A stripe is the shards that one lock guards.
//   - A key is live while it has tokens in use. A key that is not live can be dropped without
//     changing any decision.
//   - Upkeep is the work that a call does after it has released its locks: it shrinks one shard,
//     and reports keys that were forgotten.
//
// No goroutine runs in the background. A call that finds its shard crowded rebuilds that shard.
package table

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// tidyRound is how often each shard is checked, by some call, to see whether it can shrink.
const tidyRound = int64(2 * time.Second)

// An Owner is told of a table's upkeep. Its methods are called with no lock held.
type Owner interface {
	// Forgot says that the table has forgotten keys to stay within its bound.
	Forgot(keys int, now rule.Time)

	// Tidied says that shard n has been tidied, so that the owner can tidy its own data at the same
	// pace.
	Tidied(n int, now rule.Time)
}

// A Table holds the keys of one bucket. It allocates each shard when the shard gets its first key.
type Table struct {
	// These must be set before the first use.
	Locks *Locks
	Owner Owner

	upkeepAt  atomic.Int64 // the Mono from which Upkeep has work to do
	tidiedTo  atomic.Int64 // the Mono at which the next shard is due for a tidy
	forgotten atomic.Int64 // keys that the owner has not been told of

	// Shard n is (*stripes[n % maxStripes])[n / maxStripes], under the lock of that stripe.
	stripes [maxStripes]*[]*shard
}

// A Cursor remembers the slot in which Load found a key, so that Save need not search again. It is
// zero unless the key was stored under the same limit.
type Cursor struct{ slot *slot }

// Load sets level to the key's level at now, under limit. The caller holds the key's lock.
func (t *Table) Load(hash uint64, level *rule.Level, limit *rule.Rate, now *rule.Time) Cursor {
	var state rule.State
	if s := t.shard(t.Locks.shardOf(hash)); s != nil {
		if sl := s.find(hash | 1); sl.hash != 0 {
			switch r := &s.refs[sl.index()]; {
			case r.next != nil:
			case limit.Kind == rule.Even && r.rate == limit:
				level.Start(limit, now)
				level.Resume(sl.full, sl.slack())
				return Cursor{sl}
			case limit.Kind == rule.ByCalendar && r.rate == limit.WithoutCalendar() && r.lots.IsEmpty():
				if level.StartCalendar(limit, now); level.ResumeCalendar(sl.full, sl.slack()) {
					return Cursor{sl}
				}
			}
			state = s.state(sl)
		}
	}
	level.Load(state, limit, *now)
	return Cursor{}
}

// Save stores the level of a key that the caller has loaded, and whose lock it still
// holds. It reports whether the caller must call Upkeep once it holds no lock.
func (t *Table) Save(hash uint64, level *rule.Level, at Cursor) (upkeep bool) {
	full, slack, alone := level.Numbers()
	switch sl := at.slot; {
	case sl == nil || sl.hash != hash|1 || !alone: // the key is new, has moved since Load, or needs other refs
		if level.Limit().Burst > 0 {
			t.Put(hash, level.State(), level.IsFull(), &level.Now)
		}
	case sl.full != full || sl.slack() != slack: // a needless write would take the cache line from other cores
		sl.set(full, slack, sl.index())
	}
	return t.NeedsUpkeep(&level.Now)
}

// NeedsUpkeep reports whether the caller must call Upkeep once it holds no lock.
func (t *Table) NeedsUpkeep(now *rule.Time) bool { return now.Mono >= t.upkeepAt.Load() }

// Get returns the state of a key, or the zero State. The caller holds the key's lock.
func (t *Table) Get(hash uint64) rule.State {
	if s := t.shard(t.Locks.shardOf(hash)); s != nil {
		if sl := s.find(hash | 1); sl.hash != 0 {
			return s.state(sl)
		}
	}
	return rule.State{}
}

// Put stores the state of a key, whose lock the caller holds. If full is set, Put does not add a
// key that the table lacks.
func (t *Table) Put(hash uint64, state rule.State, full bool, now *rule.Time) {
	n := t.Locks.shardOf(hash)
	s := t.shard(n)
	if full && (s == nil || s.find(hash|1).hash == 0) {
		return
	}
	if s == nil {
		s = t.addShard(n)
	}
	if forgotten := s.insert(hash|1, &state, now); forgotten > 0 {
		t.NoteForgotten(forgotten)
	}
}

// NoteForgotten has the next Upkeep tell the owner of keys that were forgotten.
func (t *Table) NoteForgotten(keys int) {
	t.forgotten.Add(int64(keys))
	t.upkeepAt.Store(0)
}

func (t *Table) shard(n uint) *shard {
	if stripe := t.stripes[n%maxStripes]; stripe != nil {
		return (*stripe)[n/maxStripes]
	}
	return nil
}

func (t *Table) addShard(n uint) *shard {
	l, stripe := t.Locks, &t.stripes[n%maxStripes]
	if *stripe == nil {
		*stripe = new(make([]*shard, l.shards/len(l.stripes)))
	}
	s := &shard{slots: make([]slot, minSlots), max: int32((l.maxKeys + int(n)) / l.shards)}
	(**stripe)[n/maxStripes] = s
	return s
}

// Len returns how many keys the table holds.
func (t *Table) Len() int {
	keys := 0
	for n := range uint(t.Locks.shards) {
		t.withShard(n, rule.Time{}, func(s *shard, _ rule.Time) { keys += int(s.count) })
	}
	return keys
}

// withShard calls f under the lock of shard n, if that shard exists.
func (t *Table) withShard(n uint, now rule.Time, f func(*shard, rule.Time)) {
	lock := Stripes(1) << (n % maxStripes)
	t.Locks.Lock(lock, &now)
	defer t.Locks.Unlock(lock, &now)
	if s := t.shard(n); s != nil {
		f(s, now)
	}
}

// Upkeep tells the owner of keys that were forgotten. It also tidies the next shard that is due, so
// that memory is freed even in shards that get no calls. The caller holds no lock.
func (t *Table) Upkeep(now rule.Time) {
	// A table that has had few calls is up to a round behind, and catches up by one shard a call.
	pause, before := max(tidyRound/int64(t.Locks.shards), 1), t.tidiedTo.Load()
	round := pause * int64(t.Locks.shards)
	due := before + max(now.Mono-before-round, 0)/round*round
	if due <= now.Mono && t.tidiedTo.CompareAndSwap(before, due+pause) {
		n := due % round / pause
		t.withShard(uint(n), now, (*shard).tidy)
		t.Owner.Tidied(int(n), now)
	}
	t.upkeepAt.Store(t.tidiedTo.Load())
	if t.forgotten.Load() > 0 {
		if keys := t.forgotten.Swap(0); keys > 0 {
			t.Owner.Forgot(int(keys), now)
		}
	}
}
