package table

import (
	"math"
	"slices"

	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	minSlots = 2

	// sampleSize is how many slots or keys are sampled to judge a whole shard. Slots are in the
	// order of their hashes, so the first ones are a fair sample.
	sampleSize = 64

	// Keys are forgotten in order of rank, lowest first. A key that ranks up to rankFull is full,
	// and one that ranks above rankEmpty has no token left.
	rankFull  = uint64(math.MaxUint32)
	rankEmpty = uint64(0x3f800000)<<32 - 1 // the bits of float32(1)
)

// makeRoom frees the slots of full keys, and grows s if that is not enough. If s may not grow,
// makeRoom forgets the keys that have used least, and returns how many.
func (s *shard) makeRoom(now rule.Time) (forgotten int) {
	live := s.live(s.slots, now)
	if live < int(s.max-s.max/16) {
		s.rebuild(live, rankFull, now)
		return 0
	}
	s.rebuilds++
	cut := s.fullestQuarter(now)
	s.rebuild(live, min(cut, rankEmpty), now)
	if s.count == s.max { // no key has a token left
		s.rebuild(live, cut, now)
	}
	return live - int(s.count)
}

// tidy shrinks s if most of its keys are full.
func (s *shard) tidy(now rule.Time) {
	if len(s.slots) <= 8 || s.live(s.slots[:min(len(s.slots), sampleSize)], now) > sampleSize/4 {
		return
	}
	if live := s.live(s.slots, now); size(live) < len(s.slots)/2 {
		s.rebuild(live, rankFull, now)
		s.dropUnusedRefs()
	}
}

// size returns how many slots to allocate for the given number of live keys. Small shards get more
// spare slots, which costs little and makes a second probe rare.
func size(live int) int { return max(2*live+min(2*live, 256), minSlots) }

// live returns how many of the keys in slots have tokens in use.
func (s *shard) live(slots []slot, now rule.Time) int {
	n := 0
	for i := range slots {
		if sl := &slots[i]; sl.hash != 0 && !s.state(sl).IsFull(now) {
			n++
		}
	}
	return n
}

// rank returns a key's position in the order of forgetting. Ties are broken at random, because
// forgetting keys in slot order would leave the rest in one long cluster.
func (s *shard) rank(sl *slot, now rule.Time) uint64 {
	fraction := math.Float32bits(float32(s.state(sl).UsedFraction(now)))
	return uint64(fraction)<<32 | sl.hash*(s.rebuilds*0x9e3779b97f4a7c15|1)>>32
}

// fullestQuarter returns a rank to cut at, so that about a quarter of the live keys, and at least
// one, are forgotten.
func (s *shard) fullestQuarter(now rule.Time) uint64 {
	sample := make([]uint64, 0, sampleSize)
	for i := 0; i < len(s.slots) && len(sample) < cap(sample); i++ {
		if sl := &s.slots[i]; sl.hash != 0 {
			if rank := s.rank(sl, now); rank > rankFull {
				sample = append(sample, rank)
			}
		}
	}
	slices.Sort(sample)
	return sample[(len(sample)-1)/4]
}

// rebuild keeps only the keys that rank above cut, and resizes s to suit the given number of live
// keys. It empties the old slots, which is how Save sees that a [Cursor] is out of date.
func (s *shard) rebuild(live int, cut uint64, now rule.Time) {
	old := s.slots
	if n := min(size(live), int(s.max)*10/7+2); n > len(old) || n < len(old)/2 {
		s.slots = make([]slot, n)
	}
	// The loop starts at an empty slot and wraps around. A key can then only move back to a slot
	// that has been visited, so this also works when the slots are reused.
	start := slices.IndexFunc(old, func(sl slot) bool { return sl.hash == 0 })
	s.count = 0
	for _, part := range [][]slot{old[start:], old[:start]} {
		for i := range part {
			sl := part[i]
			if sl.hash == 0 {
				continue
			}
			part[i] = slot{}
			if cut == rankFull && !s.state(&sl).IsFull(now) || cut > rankFull && s.rank(&sl, now) > cut {
				*s.find(sl.hash) = sl
				s.count++
			} else {
				s.dropLots(&sl)
			}
		}
	}
}
