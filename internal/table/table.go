// Package table keeps the states of a bucket's keys in bounded memory.
//
// It holds a 63-bit hash of each key, not the key, in open-addressed slots that
// contain no pointers. The slots are divided into shards of a few thousand keys. No
// goroutine runs: a call that finds its shard crowded rebuilds that shard alone.
package table

import (
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// tidyRound is the time in which calls look once at each shard, to see whether it can shrink.
const tidyRound = int64(2 * time.Second)

// A Table is the keys of one bucket. It allocates a shard when that gets its first key.
type Table struct {
	// These must be set before the first use.
	Locks  *Locks
	Forgot func(keys int, now rule.Time) // called with no lock held

	upkeepAt  atomic.Int64 // the Mono from which Upkeep has work to do
	tidiedTo  atomic.Int64 // the Mono at which the next shard is due for a tidy
	forgotten atomic.Int64 // keys that Forgot has not been told of

	// Shard n is (*stripes[n % maxStripes])[n / maxStripes], under the lock of that stripe.
	stripes [maxStripes]*[]*shard
}

// A Cursor remembers the slot in which Load found a key under its limit, so that
// Save need not search again.
type Cursor struct{ slot *slot }

// Load sets level to that of a key under limit. The caller holds the key's lock.
func (t *Table) Load(hash uint64, level *rule.Level, limit *rule.Rate, now *rule.Time) Cursor {
	level.Start(limit, now)
	s := t.shard(t.Locks.shardOf(hash))
	if s == nil {
		return Cursor{}
	}
	sl := s.find(hash | 1)
	if sl.hash == 0 {
		return Cursor{}
	}
	if s.rates[sl.index()] != (rates{rate: limit}) {
		level.CarryOver(s.state(sl))
		return Cursor{}
	}
	level.Resume(sl.full, sl.slack())
	return Cursor{sl}
}

// Save stores the level of a key that the caller has loaded, and whose lock it still
// holds. It reports whether the caller must call Upkeep once it holds no lock.
func (t *Table) Save(hash uint64, level *rule.Level, at Cursor) (upkeep bool) {
	switch state, sl := level.State(), at.slot; {
	case sl == nil || sl.hash != hash|1 || state.Next != nil: // the key is new, has moved since Load, or needs other rates
		t.insert(hash, level)
	case sl.full != state.Full || sl.slack() != state.Slack: // a needless write would take the cache line from other cores
		sl.set(state, sl.index())
	}
	return level.Now.Mono >= t.upkeepAt.Load()
}

func (t *Table) insert(hash uint64, level *rule.Level) {
	n := t.Locks.shardOf(hash)
	s := t.shard(n)
	if level.Limit().Burst == 0 || level.IsFull() && (s == nil || s.find(hash|1).hash == 0) {
		return
	}
	if s == nil {
		s = t.addShard(n)
	}
	if forgotten := s.insert(hash|1, level.State(), level.Now); forgotten > 0 {
		t.forgotten.Add(int64(forgotten))
		t.upkeepAt.Store(0)
	}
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

// Upkeep reports the keys that were forgotten. It also tidies each shard in turn, so
// that memory falls back whichever keys the calls are for.
func (t *Table) Upkeep(now rule.Time) {
	// A table that has had few calls is up to a round behind, and catches up by one shard a call.
	pause, before := max(tidyRound/int64(t.Locks.shards), 1), t.tidiedTo.Load()
	round := pause * int64(t.Locks.shards)
	due := before + max(now.Mono-before-round, 0)/round*round
	if due <= now.Mono && t.tidiedTo.CompareAndSwap(before, due+pause) {
		t.withShard(uint(due%round/pause), now, (*shard).tidy)
	}
	t.upkeepAt.Store(t.tidiedTo.Load())
	if t.forgotten.Load() > 0 {
		if keys := t.forgotten.Swap(0); keys > 0 {
			t.Forgot(int(keys), now)
		}
	}
}
