package table

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// A shard is a hash table with linear probing. At least one of its slots is empty.
type shard struct {
	slots      []slot
	rates      []rates // slots refer to these by index, so that they hold no pointer
	count, max int32   // of keys
	rebuilds   uint64
}

type slot struct {
	hash   uint64 // 0 if the slot is empty, and otherwise odd
	full   int64
	packed uint64 // the slack, above an index into shard.rates
}

type rates struct{ rate, next *rule.Rate }

const indexBits = 24

func (sl *slot) index() uint64 { return sl.packed & (1<<indexBits - 1) }
func (sl *slot) slack() int64  { return int64(sl.packed >> indexBits) }

func (sl *slot) set(state rule.State, index uint64) {
	sl.full, sl.packed = state.Full, uint64(state.Slack)<<indexBits|index
}

// find returns the slot that holds hash, or the empty one where it belongs.
func (s *shard) find(hash uint64) *slot {
	slots := s.slots
	for i := uint(hash >> 32 * uint64(len(slots)) >> 32); ; i++ {
		if i >= uint(len(slots)) {
			i = 0
		}
		if sl := &slots[i]; sl.hash == hash || sl.hash == 0 {
			return sl
		}
	}
}

func (s *shard) state(sl *slot) rule.State {
	r := s.rates[sl.index()]
	return rule.State{Full: sl.full, Slack: sl.slack(), Rate: r.rate, Next: r.next}
}

// insert stores the state of a key, and returns how many keys it forgot to make room.
func (s *shard) insert(hash uint64, state rule.State, now rule.Time) (forgotten int) {
	sl := s.find(hash)
	if sl.hash == 0 && (s.count >= s.max || int(s.count) >= len(s.slots)*3/4) {
		forgotten = s.makeRoom(now)
		sl = s.find(hash)
	}
	sl.set(state, s.indexOf(rates{state.Rate, state.Next}))
	if sl.hash == 0 {
		sl.hash = hash
		s.count++
	}
	return forgotten
}

// indexOf returns the index of r in s.rates, adding it if need be.
func (s *shard) indexOf(r rates) uint64 {
	for i, known := range slices.Backward(s.rates) { // the newest is the likeliest
		if known == r {
			return uint64(i)
		}
	}
	if len(s.rates) > 2*int(s.count)+8 {
		s.dropUnusedRates()
	}
	s.rates = append(s.rates, r)
	return uint64(len(s.rates) - 1)
}

func (s *shard) dropUnusedRates() {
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
