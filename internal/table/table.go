// Package table keeps the states of one bucket's keys in bounded memory.
//
// It holds a 63-bit hash of each key, not the key, in locked shards of
// open-addressed slots that contain no pointers. It runs no goroutine: a call
// that finds its shard crowded rebuilds that shard alone.
package table

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/token"
)

const (
	// shardKeys is the most keys in a shard, which bounds the work of one call.
	shardKeys = 4400

	// Every tidyEvery calls on a shard, one other shard is offered a tidy.
	tidyEvery = 64
)

// A Table is the keys of one bucket. It allocates on first use.
type Table struct {
	// These must be set before the first use.
	MaxKeys int
	Forgot  func(keys int, now token.Time) // called with no lock held

	shards atomic.Pointer[[]Shard]
}

// A Shard is a part of a table. Load and Save need it locked.
type Shard struct {
	mu    sync.Mutex
	last  int64 // the latest Mono that a call has brought
	calls uint64
	slots []slot
	rates []rates // slots refer to these by index

	count, max int32
	forgotten  int    // keys that Upkeep has yet to report
	tidied     int64  // Mono at the last tidy
	Order      uint64 // shards that are locked together are locked in this order

	_ [24]byte // fills two cache lines
}

type slot struct {
	hash   uint64 // 0 if the slot is empty
	full   int64
	packed uint64 // the slack, above an index into Shard.rates
}

type rates struct{ rate, next *token.Rate }

const indexBits = 24

func (sl *slot) index() uint64 { return sl.packed & (1<<indexBits - 1) }
func (sl *slot) slack() int64  { return int64(sl.packed >> indexBits) }

// noSlots serves each shard until its first key, which finds it crowded.
var noSlots = make([]slot, 1)

var lastOrder atomic.Uint64

// Shard returns the shard of a key's hash.
func (t *Table) Shard(hash uint64) *Shard {
	p := t.shards.Load()
	if p == nil {
		p = t.allocate()
	}
	return &(*p)[hash>>1&uint64(len(*p)-1)]
}

func (t *Table) allocate() *[]Shard {
	n := 1 << bits.Len(uint((t.MaxKeys-1)/shardKeys))
	shards := make([]Shard, n)
	for i := range shards {
		shards[i].max = int32((t.MaxKeys + i) / n)
		shards[i].slots = noSlots
		shards[i].Order = lastOrder.Add(1)
	}
	t.shards.CompareAndSwap(nil, &shards)
	return t.shards.Load()
}

// Len returns how many keys the table holds.
func (t *Table) Len() int {
	n := 0
	if p := t.shards.Load(); p != nil {
		for i := range *p {
			s := &(*p)[i]
			s.mu.Lock()
			n += int(s.count)
			s.mu.Unlock()
		}
	}
	return n
}

// Lock locks s and returns now, or the time of a call that read the clock later
// but came first: a key must not see time run backwards.
func (s *Shard) Lock(now token.Time) token.Time {
	s.mu.Lock()
	return s.noEarlier(now)
}

func (s *Shard) noEarlier(now token.Time) token.Time { return now.Add(max(s.last-now.Mono, 0)) }

// Unlock unlocks s, which was used at now.
func (s *Shard) Unlock(now token.Time) {
	s.last = now.Mono
	s.mu.Unlock()
}

// Load returns the state of a key.
func (s *Shard) Load(hash uint64) token.State {
	if sl := s.find(hash | 1); sl.hash != 0 {
		return s.state(sl)
	}
	return token.State{}
}

// Save stores the state of a key.
func (s *Shard) Save(hash uint64, st token.State, now token.Time) {
	hash |= 1
	sl, want := s.find(hash), rates{st.Rate, st.Next}
	if sl.hash == 0 && s.crowded() {
		s.makeRoom(now)
		sl = s.find(hash)
	}
	i := sl.index()
	if sl.hash == 0 || s.rates[i] != want {
		i = s.index(want)
	}
	if sl.hash == 0 {
		s.count++
	}
	*sl = slot{hash, st.Full, uint64(st.Slack)<<indexBits | i}
}

// Try makes a draw as [token.Rate.Try] does, from lock to upkeep, and returns the
// Unix time that it used. It does nothing, and reports false, if the key was last
// counted under another rate.
func (t *Table) Try(hash uint64, r *token.Rate, cost int64, now token.Time) (o token.Outcome, unix int64, ok bool) {
	s := t.Shard(hash)
	s.mu.Lock()
	now = s.noEarlier(now)
	var full, slack int64
	switch sl := s.find(hash | 1); {
	case sl.hash == 0:
		full, slack, o = r.Try(min(now.Mono, now.Steady), 0, cost, now)
		s.Save(hash, token.State{Full: full, Slack: slack, Rate: r}, now)
		ok = true
	case s.rates[sl.index()] == rates{rate: r}:
		sl.full, slack, o = r.Try(sl.full, sl.slack(), cost, now)
		sl.packed, ok = uint64(slack)<<indexBits|sl.index(), true
	}
	due := s.Tally()
	s.last = now.Mono
	s.mu.Unlock()
	if due {
		t.Upkeep(s, now)
	}
	return o, now.Unix(), ok
}

// Tally counts a call on s, which is locked, and reports whether the caller must
// call [Table.Upkeep] once it holds no lock.
func (s *Shard) Tally() bool {
	s.calls++
	return s.calls%tidyEvery == 0 || s.forgotten > 0
}

// find returns the slot that holds hash, or the empty one where it belongs.
func (s *Shard) find(hash uint64) *slot {
	slots := s.slots
	for i := int(hash >> 32 * uint64(len(slots)) >> 32); ; i++ {
		if i >= len(slots) {
			i = 0
		}
		if sl := &slots[i]; sl.hash == hash || sl.hash == 0 {
			return sl
		}
	}
}

func (s *Shard) state(sl *slot) token.State {
	r := s.rates[sl.index()]
	return token.State{Full: sl.full, Slack: sl.slack(), Rate: r.rate, Next: r.next}
}

// index returns the index of r in s.rates, adding it if need be.
func (s *Shard) index(r rates) uint64 {
	for i, known := range slices.Backward(s.rates) { // the newest is the likeliest
		if known == r {
			return uint64(i)
		}
	}
	if len(s.rates) > 2*int(s.count)+minSlots {
		s.dropUnusedRates()
	}
	s.rates = append(s.rates, r)
	return uint64(len(s.rates) - 1)
}

func (s *Shard) dropUnusedRates() {
	var kept []rates
	moved := make([]uint32, len(s.rates)) // the new index plus 1
	for i := range s.slots {
		if sl := &s.slots[i]; sl.hash != 0 {
			old := sl.index()
			if moved[old] == 0 {
				kept = append(kept, s.rates[old])
				moved[old] = uint32(len(kept))
			}
			sl.packed = sl.packed - old + uint64(moved[old]-1)
		}
	}
	s.rates = kept
}
