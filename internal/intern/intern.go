// Package intern caches one value for each key that is in use, so that a call need not build the
// value again. The limiter uses it for the limits that draws bring.
//
// [Table.Find] takes no lock. Entries that go unused for two minutes are dropped.
package intern

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// idleFor is how long a value is kept unused, in seconds.
const idleFor = 120

// A Table holds values by a 64-bit hash of their keys. Make one with [New].
type Table[K comparable, V any] struct {
	shards []shard[K, V]
	most   int          // entries in a shard
	second atomic.Int32 // the table's coarse clock; see setTime
}

// An Entry is a key and its value. It does not change once it is in a table.
type Entry[K comparable, V any] struct {
	Key   K
	Value V
}

// A shard is a hash table with linear probing, at most half full. A slot is filled only once:
// to remove entries, the slots are replaced.
type shard[K comparable, V any] struct {
	slots atomic.Pointer[[]slot[K, V]]

	mu      sync.Mutex // held to change the shard
	count   int
	sweptAt int32
}

type slot[K comparable, V any] struct {
	entry  atomic.Pointer[Entry[K, V]]
	tag    uint32 // the high half of the hash; it is set before entry is
	usedAt atomic.Int32
}

// New returns a table for about the given number of entries. shards is a power of two.
func New[K comparable, V any](shards, entries int) *Table[K, V] {
	return &Table[K, V]{shards: make([]shard[K, V], shards), most: max(entries/shards, 64)}
}

func (t *Table[K, V]) shard(n uint64) *shard[K, V] { return &t.shards[n&uint64(len(t.shards)-1)] }

// Find returns the entry of a key, or nil.
func (t *Table[K, V]) Find(hash uint64, key K) *Entry[K, V] {
	all := t.shard(hash).slots.Load()
	if all == nil {
		return nil
	}
	slots, tag := *all, uint32(hash>>32)
	for i := tag; ; i++ {
		sl := &slots[i&uint32(len(slots)-1)]
		e := sl.entry.Load()
		if e == nil {
			return nil
		}
		if sl.tag == tag && e.Key == key {
			if now := t.second.Load(); sl.usedAt.Load() != now {
				sl.usedAt.Store(now)
			}
			return e
		}
	}
}

// Add adds e, unless its key has an entry by now. It returns the one that is in the table.
// now is on a clock that does not step back.
func (t *Table[K, V]) Add(hash uint64, e *Entry[K, V], now time.Duration) *Entry[K, V] {
	second, s := t.setTime(now), t.shard(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := t.Find(hash, e.Key); found != nil {
		return found
	}
	if slots := s.slots.Load(); slots == nil || s.count >= min(len(*slots)/2, t.most) {
		if s.rebuild(second); s.count >= t.most {
			s.slots.Store(nil) // drop everything; callers add again what they still use
			s.rebuild(second)
		}
	}
	insert(*s.slots.Load(), e, uint32(hash>>32), second)
	s.count++
	return e
}

// Tidy drops the unused entries of shard n, unless that was done lately.
func (t *Table[K, V]) Tidy(n int, now time.Duration) {
	second, s := t.setTime(now), t.shard(uint64(n))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count > 0 && second-s.sweptAt >= idleFor/2 {
		s.rebuild(second)
	}
}

// setTime advances the table's clock to now, and returns its time. The clock moves only every 15 s,
// so that Find seldom has to write an entry's time of use.
func (t *Table[K, V]) setTime(now time.Duration) (second int32) {
	if second = int32(now / time.Second); second-t.second.Load() >= idleFor/8 {
		t.second.Store(second)
	}
	return t.second.Load()
}

// rebuild keeps the entries that were used lately, with room for at least one more.
func (s *shard[K, V]) rebuild(second int32) {
	var old []slot[K, V]
	if slots := s.slots.Load(); slots != nil {
		old = *slots
	}
	var kept []*slot[K, V]
	for i := range old {
		if sl := &old[i]; sl.entry.Load() != nil && second-sl.usedAt.Load() < idleFor {
			kept = append(kept, sl)
		}
	}
	slots := make([]slot[K, V], 2<<bits.Len(uint(len(kept)+len(kept)/4)))
	for _, sl := range kept {
		insert(slots, sl.entry.Load(), sl.tag, sl.usedAt.Load())
	}
	s.slots.Store(&slots)
	s.count, s.sweptAt = len(kept), second
}

func insert[K comparable, V any](slots []slot[K, V], e *Entry[K, V], tag uint32, usedAt int32) {
	for i := tag; ; i++ {
		if sl := &slots[i&uint32(len(slots)-1)]; sl.entry.Load() == nil {
			sl.tag = tag
			sl.usedAt.Store(usedAt)
			sl.entry.Store(e)
			return
		}
	}
}
