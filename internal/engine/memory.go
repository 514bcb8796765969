package engine

import (
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/table"
)

// InMemory is [Decide] on the buckets' own tables.
//
// All the keys of a call are locked together, so that no other call sees a charge
// that a refusal would then have to take back.
func (e *Engine) InMemory(op Op, steps []Step, now rule.Time) {
	var locks table.Stripes
	for i := range steps {
		locks |= e.locks.Of(steps[i].Hash)
	}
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
		var queued Backlog
		for i := range steps {
			steps[i].load(&now)
			queued.Decide(op, steps[i:i+1])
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

// Keep puts a state that a shared store gave for the key of s into the bucket's table. Unless
// replace is set, it does so only if that state has more in use than the table's.
func (e *Engine) Keep(s *Step, state rule.State, now rule.Time, replace bool) {
	keys, lock := &s.Limit.Bucket.keys, e.locks.Of(s.Hash)
	e.locks.Lock(lock, &now)
	var kept, given rule.Level
	at := keys.Load(s.Hash, &kept, &s.Limit.Rate, &now)
	if given.Load(state, &s.Limit.Rate, now); replace || given.UsesMoreThan(&kept) {
		kept = given
	}
	upkeep := keys.Save(s.Hash, &kept, at)
	if e.locks.Unlock(lock, &now); upkeep {
		keys.Upkeep(now)
	}
}
