package engine

import (
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// InMemory is [Decide] on the buckets' own tables, at one reading of the clock.
//
// All the keys of a call are locked together, so that no other call sees a charge
// that a refusal would then have to take back.
func (e *Engine) InMemory(op Op, steps []Step) {
	var locks table.Stripes
	for i := range steps {
		locks |= e.locks.Of(steps[i].Hash)
	}
	now := e.Clock.Now()
	e.locks.Lock(locks, &now)
	upkeep := false
	if op.Together() {
		for i := range steps {
			steps[i].load(&now)
		}
		if decideChain(op, steps); op != Peek {
			for i := range steps {
				upkeep = steps[i].save() || upkeep
			}
		}
	} else {
		var queued backlog
		for i := range steps {
			steps[i].load(&now)
			queued.decideAlone(op, steps[i:i+1])
			upkeep = steps[i].save() || upkeep
		}
	}
	if e.locks.Unlock(locks, &now); upkeep {
		for i := range steps {
			steps[i].Limit.Bucket.keys.Upkeep(now)
		}
	}
}

func (s *Step) load(now *rule.Time) {
	s.cursor = s.Limit.Bucket.keys.Load(s.Hash, &s.Level, &s.Limit.Rate, now)
}

// save stores the level of s even if s was not charged. If the limit has changed, the key
// then refills at the new rate from now on, which is what the call's wait was worked out from.
func (s *Step) save() (upkeep bool) { return s.Limit.Bucket.keys.Save(s.Hash, &s.Level, s.cursor) }

// Keep copies the level of s, which a shared store gave, into the bucket's table. It
// first calls replace with the level that is there, and goes on only if that says so.
func (e *Engine) Keep(s *Step, now rule.Time, replace func(kept rule.Level) bool) {
	kept, lock := s.Request(), e.locks.Of(s.Hash)
	e.locks.Lock(lock, &now)
	if kept.load(&now); replace(kept.Level) {
		kept.Level.Load(s.Level.State().Move(s.Level.Now, now), &s.Limit.Rate, now)
	}
	upkeep := kept.save()
	if e.locks.Unlock(lock, &now); upkeep {
		s.Limit.Bucket.keys.Upkeep(now)
	}
}
