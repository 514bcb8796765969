package table

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// A shard is a hash table with linear probing. At least one of its slots is empty.
type shard struct {
	slots      []slot
	refs       []refs          // slots refer to these by index, so that a slot holds no pointer
	index      map[refs]uint32 // finds the refs that have no lots, once there are too many to scan
	count, max int32           // of keys
	rebuilds   uint64
}

// A slot holds the hash of one key and the numbers of its [rule.State].
type slot struct {
	hash   uint64 // 0 if the slot is empty, and otherwise odd
	full   int64
	packed uint64 // State.Slack in the high bits, and an index into shard.refs in the low ones
}

// refs are the parts of a state that hold pointers. Many slots can use the same refs, unless those
// have lots.
type refs struct {
	rate, next *rule.Rate
	lots       rule.Lots
}

// maxScan is the most refs that are searched one by one.
const maxScan = 16

const indexBits = 24

func (sl *slot) index() uint64 { return sl.packed & (1<<indexBits - 1) }
func (sl *slot) slack() int64  { return int64(sl.packed >> indexBits) }

func (sl *slot) set(full, slack int64, index uint64) {
	sl.full, sl.packed = full, uint64(slack)<<indexBits|index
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
	r := &s.refs[sl.index()]
	return rule.State{Full: sl.full, Slack: sl.slack(), Rate: r.rate, Next: r.next, Lots: r.lots}
}

// insert stores the state of a key, and returns how many keys it forgot to make room.
func (s *shard) insert(hash uint64, state *rule.State, now *rule.Time) (forgotten int) {
	sl, r := s.find(hash), refs{state.Rate, state.Next, state.Lots}
	if sl.hash != 0 {
		if old := &s.refs[sl.index()]; !old.lots.IsEmpty() && !r.lots.IsEmpty() || *old == r {
			if !r.lots.IsEmpty() {
				*old = r
			}
			sl.set(state.Full, state.Slack, sl.index())
			return 0
		}
		s.dropLots(sl)
	} else if s.count >= s.max || int(s.count) >= len(s.slots)*3/4 {
		forgotten = s.makeRoom(*now)
		sl = s.find(hash)
	}
	sl.set(state.Full, state.Slack, s.indexOf(r))
	if sl.hash == 0 {
		sl.hash = hash
		s.count++
	}
	return forgotten
}

// dropLots frees the lots of a slot that is about to be emptied, or to get other refs.
func (s *shard) dropLots(sl *slot) {
	if r := &s.refs[sl.index()]; !r.lots.IsEmpty() {
		*r = refs{}
	}
}

// indexOf returns the index of r in s.refs, adding it if need be.
func (s *shard) indexOf(r refs) uint64 {
	switch {
	case !r.lots.IsEmpty():
	case s.index != nil:
		if i, known := s.index[r]; known {
			return uint64(i)
		}
	default:
		if i := slices.Index(s.refs, r); i >= 0 {
			return uint64(i)
		}
	}
	if len(s.refs) > 2*int(s.count)+8 {
		s.dropUnusedRefs()
	}
	return uint64(s.add(r))
}

func (s *shard) add(r refs) (index uint32) {
	from := len(s.refs)
	if s.refs = append(s.refs, r); s.index == nil && len(s.refs) > maxScan {
		s.index, from = map[refs]uint32{}, 0
	}
	for i := from; i < len(s.refs) && s.index != nil; i++ {
		if s.refs[i].lots.IsEmpty() {
			s.index[s.refs[i]] = uint32(i)
		}
	}
	return uint32(len(s.refs) - 1)
}

func (s *shard) dropUnusedRefs() {
	all, moved := s.refs, make([]uint32, len(s.refs)) // the new index plus 1
	s.refs, s.index = nil, nil
	for i := range s.slots {
		if sl := &s.slots[i]; sl.hash != 0 {
			old := sl.index()
			if moved[old] == 0 {
				moved[old] = s.add(all[old]) + 1
			}
			sl.packed = sl.packed - old + uint64(moved[old]-1)
		}
	}
}
