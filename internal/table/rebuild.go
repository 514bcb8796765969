package table

import (
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/token"
)

const (
	minSlots = 8

	// tidyPause is the least time between two tidies of a shard.
	tidyPause = int64(time.Second)

	// Ranks order keys from full to empty. Those up to idle are full again, and
	// those above exhausted have no token left.
	idle      = uint64(math.MaxUint32)
	exhausted = uint64(0x3f800000)<<32 - 1 // the bits of float32(1)
)

// crowded reports whether a new key needs makeRoom first.
func (s *Shard) crowded() bool {
	return s.count >= s.max || int(s.count) >= len(s.slots)*3/4
}

// makeRoom frees the slots of full buckets, and then grows s or, at its bound,
// forgets the keys nearest to full.
func (s *Shard) makeRoom(now token.Time) {
	live := s.live(now)
	if live < int(s.max-s.max/16) {
		s.rebuild(live, idle, now)
		return
	}
	cut := s.fullestQuarter(now)
	s.rebuild(live, min(cut, exhausted), now)
	if s.count == s.max { // every key is exhausted
		s.rebuild(live, cut, now)
	}
	s.forgotten += live - int(s.count)
}

// Upkeep reports the keys that s has forgotten. It also shrinks one shard, each in
// turn, if most of its keys are full again, so that memory falls back whichever
// keys the calls are for.
func (t *Table) Upkeep(s *Shard, now token.Time) {
	s.mu.Lock()
	forgotten, turn := s.forgotten, s.Order+s.calls/tidyEvery
	s.forgotten = 0
	s.mu.Unlock()
	if forgotten > 0 {
		t.Forgot(forgotten, now)
	}

	s = t.Shard(turn << 1)
	now = s.Lock(now)
	if len(s.slots) > minSlots && now.Mono-s.tidied >= tidyPause {
		s.tidied = now.Mono
		if live := s.live(now); size(live) < len(s.slots)/2 {
			s.rebuild(live, idle, now)
			s.dropUnusedRates()
		}
	}
	s.Unlock(now)
}

// size returns the slots for live keys to grow in. Small shards get more room,
// which costs little and makes a second probe rare.
func size(live int) int { return max(2*live+min(2*live, 256), minSlots) }

// live returns how many keys are not full.
func (s *Shard) live(now token.Time) int {
	n := 0
	for i := range s.slots {
		if sl := &s.slots[i]; sl.hash != 0 && !s.state(sl).IsFull(now) {
			n++
		}
	}
	return n
}

// rank returns a key's place in the order of forgetting. Equal keys are ranked at
// random: forgetting them in slot order would leave the rest in one long cluster.
func (s *Shard) rank(sl *slot, now token.Time) uint64 {
	share := math.Float32bits(float32(s.state(sl).Share(now)))
	return uint64(share)<<32 | sl.hash*(s.calls*0x9e3779b97f4a7c15|1)>>32
}

// fullestQuarter returns the rank that about a quarter of the live keys, and at
// least one, do not exceed. Slots are in hash order, so the first are a fair sample.
func (s *Shard) fullestQuarter(now token.Time) uint64 {
	sample := make([]uint64, 0, 64)
	for i := 0; i < len(s.slots) && len(sample) < cap(sample); i++ {
		if sl := &s.slots[i]; sl.hash != 0 {
			if rank := s.rank(sl, now); rank > idle {
				sample = append(sample, rank)
			}
		}
	}
	slices.Sort(sample)
	return sample[(len(sample)-1)/4]
}

// rebuild keeps the keys that rank above cut, in slots that suit live keys.
func (s *Shard) rebuild(live int, cut uint64, now token.Time) {
	old := s.slots
	if n := min(size(live), int(s.max)*10/7+2); n > len(old) || n < len(old)/2 {
		s.slots = make([]slot, n)
	}
	// Going round from an empty slot, a key can only move back to a slot that has
	// been visited, so this also works in place.
	start := slices.IndexFunc(old, func(sl slot) bool { return sl.hash == 0 })
	s.count = 0
	for _, part := range [][]slot{old[start:], old[:start]} {
		for i := range part {
			sl := part[i]
			if sl.hash == 0 {
				continue
			}
			part[i] = slot{}
			if cut == idle && !s.state(&sl).IsFull(now) || cut > idle && s.rank(&sl, now) > cut {
				*s.find(sl.hash) = sl
				s.count++
			}
		}
	}
}
