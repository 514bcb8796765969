package fleet

import (
	"cmp"
	"context"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A key's penalty (its lockout and breaches) has a store key of its own. It is normally read and
// written in the same job as the key's count.

// loadPenalty sets the penalty of s, whose level has been loaded.
func (k *storeKey) loadPenalty(s *engine.Step, values link.Values) {
	value := k.penaltyValue
	if k.penaltyAt > 0 {
		value = values.Get(k.penaltyAt)
	}
	s.Penalty, _ = s.Limit.Bucket.Lockout.DecodePenalty(value, s.Level.Now)
}

// savePenalty stores the penalty of the decided step s, if it has changed.
func (k *storeKey) savePenalty(op engine.Op, s *engine.Step, values link.Values) {
	if k.penaltyAt == 0 {
		return
	}
	lockout, old := s.Limit.Bucket.Lockout, values.Get(k.penaltyAt)
	if _, stale := lockout.DecodePenalty(old, s.Level.Now); stale || s.Penalty.IsFresh() || op == engine.Reset && len(old) > 0 {
		value, ttl := lockout.EncodePenalty(s.Penalty, s.Level.Now)
		values.Set(k.penaltyAt, value, ttl)
	}
}

// startPenaltyWrite starts a job that makes the stored penalty at least as strict as the given one.
// A nil penalty clears it.
func (s *Server) startPenaltyWrite(name string, lockout *rule.Lockout, penalty *rule.Penalty) *link.Job {
	j := &link.Job{Keys: []string{name}, Task: link.TaskFunc(func(clock int64, values link.Values) func() {
		now, next := rule.StoreTime(clock), penalty
		if stored, _ := lockout.DecodePenalty(values.Get(0), now); penalty != nil {
			next = penalty.Stricter(stored)
		}
		value, ttl := lockout.EncodePenalty(next, now)
		values.Set(0, value, ttl)
		return nil
	})}
	s.link.Start(j)
	return j
}

// readPenalty reads the penalty of a piece in advance. It is for a piece whose job is Alone, and so
// can hold no store key besides the count.
func (s *Server) readPenalty(ctx context.Context, p *call) error {
	name := p.storeKeys[0].penalty // all of its steps have the same key
	if name == "" {
		return nil
	}
	var found []byte
	j := &link.Job{Keys: []string{name}, Task: link.TaskFunc(func(_ int64, values link.Values) func() {
		value := append([]byte(nil), values.Get(0)...)
		return func() { found = value }
	})}
	s.link.Start(j)
	if err := s.link.Wait(ctx, j); err != nil {
		if s.link.IsDown(name) { // then the piece falls back
			return nil
		}
		return cmp.Or(ctx.Err(), unavailable(err))
	}
	for i := range p.storeKeys {
		p.storeKeys[i].penaltyValue = found
	}
	return nil
}

// writePenalty stores the penalty of such a piece after it has been decided, if that has changed.
func (s *Server) writePenalty(ctx context.Context, p *call) error {
	for i := range p.decided {
		if step := &p.decided[i]; p.storeKeys[i].penalty != "" && step.Origin == engine.Home && (step.Penalty.IsFresh() || p.op == engine.Reset) {
			if err := s.link.Wait(ctx, s.startPenaltyWrite(p.storeKeys[i].penalty, step.Limit.Bucket.Lockout, step.Penalty)); err != nil && p.op == engine.Reset {
				return unavailable(err)
			}
			return nil // a breach that is lost is made again at the key's next call
		}
	}
	return nil
}

// sendPenalties stores the penalties that the keys of batch got during an outage.
func (s *Server) sendPenalties(batch []*writeBack) {
	jobs := map[*writeBack]*link.Job{}
	for _, w := range batch {
		if w.penalty != nil {
			jobs[w] = s.startPenaltyWrite(w.key.penalty, w.limit.Bucket.Lockout, w.penalty)
		}
	}
	for w, j := range jobs {
		if s.link.Wait(context.Background(), j) != nil {
			s.recordPenalties(&call{steps: []engine.Step{{Limit: w.limit, Hash: w.hash, Penalty: w.penalty}}, storeKeys: []storeKey{w.key}})
		}
	}
}

// recordPenalties adds the penalties that c has caused during an outage to the write-backs.
func (s *Server) recordPenalties(c *call) {
	s.editWriteBacks(c, func(step *engine.Step) bool { return step.Penalty.IsFresh() }, func(w *writeBack, i int, _ rule.Time) bool {
		w.penalty, w.key.penalty = c.steps[i].Penalty, c.storeKeys[i].penalty
		s.writeBacks.lastsUntil(w.penalty.Until)
		return true
	})
}
