package engine

import (
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// InMemory decides a call on the buckets' own tables: it loads the levels of steps, applies op, and
// saves them.
//
// It locks all the keys of the call together, so that no other call can see a charge that a refusal
// would have to take back.
func (e *Engine) InMemory(op Op, steps []Step, now rule.Time) {
	var locks table.Stripes
	for i := range steps {
		locks |= e.locks.Of(steps[i].Hash)
	}
	e.locks.Lock(locks, &now)
	upkeep := false
	if op.Together() {
		for i := range steps {
			if s := &steps[i]; s.isPlain() {
				s.cursor = s.Limit.Bucket.keys.Load(s.Hash, &s.Level, &s.Limit.Rate, &now)
			} else {
				s.load(&now)
			}
		}
		decideChain(op, steps)
		for i := 0; i < len(steps) && op != Peek; i++ {
			if s := &steps[i]; s.isPlain() {
				upkeep = s.Limit.Bucket.keys.Save(s.Hash, &s.Level, s.cursor) || upkeep
			} else {
				upkeep = s.save(op) || upkeep
			}
		}
	} else {
		var queued Backlog
		for i := range steps {
			steps[i].load(&now)
			queued.Decide(op, steps[i:i+1])
			upkeep = steps[i].save(op) || upkeep
		}
	}
	if e.locks.Unlock(locks, &now); upkeep {
		for i := range steps {
			steps[i].Limit.Bucket.upkeep(now)
		}
	}
}

// isPlain reports whether s needs only the bucket's table of counts, and no penalty or claim.
// InMemory then uses the table directly, because calling load and save would slow every decision.
func (s *Step) isPlain() bool { return s.Limit.Bucket.penalties == nil && !s.InFlight() }

func (s *Step) load(now *rule.Time) {
	b := s.Limit.Bucket
	if s.InFlight() {
		s.Level.Load(s.Limit.Holding(s.timesShares(b.claimsOf(s.Hash, now).taken[s.Hash])), &s.Limit.Rate, *now)
	} else {
		s.cursor = b.keys.Load(s.Hash, &s.Level, &s.Limit.Rate, now)
	}
	if b.penalties != nil {
		s.Penalty = b.Lockout.Penalty(b.penalties.Get(s.Hash), *now)
	}
}

// save stores the level of s, and reports whether the bucket needs upkeep. It does so even if s was
// not charged: after a change of limit the key must refill at the new rate from now on, because the
// call's wait was worked out at that rate.
func (s *Step) save(op Op) (upkeep bool) {
	b, now := s.Limit.Bucket, &s.Level.Now
	if b.penalties != nil {
		if s.Penalty.IsFresh() || op == Reset {
			b.penalties.Put(s.Hash, b.Lockout.State(s.Penalty), s.Penalty == nil, now)
		}
		upkeep = b.penalties.NeedsUpkeep(now)
	}
	if s.InFlight() {
		s.saveClaim(op, now)
		return b.keys.NeedsUpkeep(now) || upkeep
	}
	return b.keys.Save(s.Hash, &s.Level, s.cursor) || upkeep
}

func (b *Bucket) upkeep(now rule.Time) {
	if b.keys.Upkeep(now); b.penalties != nil {
		b.penalties.Upkeep(now)
	}
}

// SaveCopy copies a step that a shared store has decided into the bucket's tables, for the fallback
// to start from. ahead is how far the store's clock is ahead of now.Mono. Unless replace is set, an
// existing copy stays if it is the stricter.
func (e *Engine) SaveCopy(op Op, s *Step, now rule.Time, ahead int64, replace bool) {
	b, lock := s.Limit.Bucket, e.locks.Of(s.Hash)
	e.locks.Lock(lock, &now)
	if b.penalties != nil && op.NeedsPenalties() {
		given := s.Penalty.Shift(-ahead)
		if !replace {
			given = given.Stricter(b.Lockout.Penalty(b.penalties.Get(s.Hash), now))
		}
		b.penalties.Put(s.Hash, b.Lockout.State(given), given == nil, &now)
	}
	if s.InFlight() {
		s.saveClaim(op, &now)
	} else {
		var kept, given rule.Level
		at := b.keys.Load(s.Hash, &kept, &s.Limit.Rate, &now)
		if given.Load(s.Level.State().Shift(-ahead), &s.Limit.Rate, now); replace || given.UsesMoreThan(&kept) {
			kept = given
		}
		b.keys.Save(s.Hash, &kept, at)
	}
	if e.locks.Unlock(lock, &now); b.keys.NeedsUpkeep(&now) {
		b.upkeep(now)
	}
}
