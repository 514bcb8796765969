package fleet

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// Change implements [link.Task]: it decides c on the stored values of its keys.
func (c *call) Change(now int64, values link.Values) (keep func()) {
	steps, borrowed := slices.Clone(c.steps), make([]int64, len(c.steps))
	c.decide(steps, borrowed, now, values)
	return func() { c.decided, c.borrowed = steps, borrowed }
}

// decide is Change, on a copy of the steps of c. It sets borrowed for the steps that want a loan.
func (c *call) decide(steps []engine.Step, borrowed []int64, now int64, values link.Values) {
	records := slices.Grow(make([]rule.Record, 0, 3), len(steps))[:len(steps)] // mostly on the stack
	former := len(steps)                                                       // the index of the next key that a step formerly had
	load := func(i int) {
		s, r := &steps[i], &records[i]
		if *r = rule.Decode(values.Get(i), &s.Limit.Rate, now); c.keys[i].formerly != "" {
			if len(values.Get(i)) == 0 {
				adopt(r, rule.Decode(values.Get(former), &s.Limit.Rate, now), &s.Limit.Rate)
			}
			former++
		}
		c.load(s, r, &c.keys[i])
	}
	save := func(i int) {
		s, r, loans := &steps[i], &records[i], records[i].Loans
		level := s.Level
		if k := &c.keys[i]; k.want > 0 && c.op.Draws() {
			borrowed[i] = lend(s, &level, &loans, k)
		}
		if (c.op != engine.Peek || c.convert) && s.Limit.Burst > 0 && hasChanged(r, &level, loans) {
			value, ttl := rule.Encode(&level, loans)
			values.Set(i, value, ttl)
		}
	}

	if !c.op.Together() {
		var queued engine.Backlog
		for i := range steps {
			load(i)
			queued.Decide(c.op, steps[i:i+1])
			save(i)
		}
		return
	}
	for i := range steps {
		load(i)
	}
	engine.Decide(c.op, steps)
	for i := range steps {
		save(i)
	}
}

// adopt replaces r with the record that its key had under another name, if that is under limit.
func adopt(r *rule.Record, former rule.Record, limit *rule.Rate) {
	if former.State.Limit() == limit {
		*r = former
	}
}

// load sets the level of s from r. It first settles a loan if k has one, and r then shows that.
func (c *call) load(s *engine.Step, r *rule.Record, k *storedKey) {
	if stored := r.State.Limit(); c.writeBack && stored != nil && stored != &s.Limit.Rate && !r.State.IsFull(r.Now) {
		// The key has come under another limit since. It keeps that one, for which no receipt holds.
		if s.Limit = (&engine.Limit{Rate: *stored, Bucket: s.Limit.Bucket}); c.op == engine.Refund {
			s.Cost = 0
		}
	}
	s.Level.Load(r.State, &s.Limit.Rate, r.Now)
	if r.Loans.Open() == 0 {
		r.Loans = r.Loans.At(r.Now.Mono)
		return
	}
	open := r.Loans.Open()
	r.Loans = r.Loans.At(r.Now.Mono)
	if booked := r.Loans.Settle(k.settle.madeAt, k.settle.tokens); booked > 0 {
		s.Level.Refund(min(k.settle.unspent, booked), k.settle.receipt(&s.Limit.Rate))
	}
	if r.Stale = r.Stale || r.Loans.Open() != open; s.Limit.Bucket.Batched {
		s.Lent = r.Loans.Open()
	}
}

// hasChanged reports whether level and loans differ from what r has stored.
func hasChanged(r *rule.Record, level *rule.Level, loans rule.Loans) bool {
	switch {
	case r.Stale || loans != r.Loans:
		return true
	case level.IsFull():
		return r.State.Rate != nil && !r.State.IsFull(r.Now)
	}
	return level.State() != r.State
}
