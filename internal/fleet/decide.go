package fleet

import (
	"slices"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// Change implements [link.Task]: it decides c on the stored values of its keys.
func (c *call) Change(now int64, values link.Values) (keep func()) {
	steps := slices.Clone(c.steps)
	sightings := c.decide(steps, now, values)
	return func() { c.decided, c.sightings = steps, sightings }
}

// decide loads the levels of steps from values, has the engine decide them, and writes the changed
// levels to values. steps are those of c, or a copy. It returns the keys that it found stored under
// another limit.
func (c *call) decide(steps []engine.Step, now int64, values link.Values) (sightings []sighting) {
	records := slices.Grow(make([]rule.Record, 0, 3), len(steps))[:len(steps)] // mostly on the stack
	load := func(i int) {
		s, k, r := &steps[i], &c.storeKeys[i], &records[i]
		if s.InFlight() {
			loadPlaces(s, values.Get(i), rule.StoreTime(now))
		} else {
			if *r = rule.Decode(values.Get(i), &s.Limit.Rate, now); k.formerAt > 0 && len(values.Get(i)) == 0 {
				adopt(r, rule.Decode(values.Get(k.formerAt), &s.Limit.Rate, now), &s.Limit.Rate)
			}
			c.load(s, r)
		}
		if k.penalty != "" {
			k.loadPenalty(s, values)
		}
	}
	save := func(i int) {
		s, r := &steps[i], &records[i]
		if c.op == engine.Peek && !c.convert {
			return
		}
		if c.storeKeys[i].savePenalty(c.op, s, values); s.InFlight() {
			c.savePlaces(i, s, values)
		}
		if s.InFlight() || s.Limit.Burst == 0 {
			return
		}
		level, loans := s.Level, c.book(s, r.Loans)
		if under := c.storeKeys[i].yieldsTo(s, r); under != nil {
			level.Load(r.State, under, r.Now)
			level.Take(c.used(s), 0)
			sightings = append(sightings, sighting{i, under})
		} else if isUnderAnother(s, r) {
			sightings = append(sightings, sighting{step: i})
		}
		if hasChanged(r, &level, loans) {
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
		return sightings
	}
	for i := range steps {
		load(i)
	}
	engine.Decide(c.op, steps)
	for i := range steps {
		save(i)
	}
	return sightings
}

// used returns the tokens that a decided step of c has used.
func (c *call) used(s *engine.Step) int64 {
	if c.op == engine.Charge {
		return s.Cost
	}
	return s.Taken
}

// isUnderAnother reports whether r has tokens in use under a different limit than that of s.
func isUnderAnother(s *engine.Step, r *rule.Record) bool {
	stored := r.State.Limit()
	return stored != nil && stored != s.Limit.WithoutCalendar() && !r.State.IsFull(r.Now)
}

// adopt replaces r with the record that was stored under the key's former name, if that record was
// counted under the same limit.
func adopt(r *rule.Record, former rule.Record, limit *rule.Rate) {
	if former.State.Limit() == limit.WithoutCalendar() {
		*r = former
	}
}

// load sets the level of s from r.
func (c *call) load(s *engine.Step, r *rule.Record) {
	c.dropEndedUse(s, r.Now)
	if c.background && isUnderAnother(s, r) && !c.raisesLimit(s, r) { // the key's limit may have changed since the tokens were used, so leave it as it is
		switch c.op {
		case engine.Refund:
			s.Cost, s.Receipt = min(s.Cost, s.Receipt.Covers(&s.Limit.Rate, r.Now)), rule.Unconditional
		case engine.Each: // a loan would be under the wrong limit
			s.Cost = 0
		default:
		}
		s.Limit = &engine.Limit{Rate: r.State.AsLimit(), Bucket: s.Limit.Bucket}
	}
	s.Level.Load(r.State, &s.Limit.Rate, r.Now)
	switch r.Loans = r.Loans.At(r.Now.Mono); {
	case c.loan.tokens == 0 && s.Limit.Bucket.Batched:
		s.Lent = r.Loans.Open()
	case c.loan.tokens > 0 && c.op == engine.Each && (r.Loans.Open()+c.loan.tokens > loanPool(&s.Limit.Rate) || !s.Level.State().Lots.IsEmpty()):
		// The pool is used up, or a calendar's carried lot occupies the field that would record the
		// loan.
		s.Cost = 0
	}
}

// raisesLimit reports whether s is a write-back under a faster limit than the stored one. The key
// then takes on the faster limit. Under the slower one, tokens that were rightly admitted would
// become a long debt.
func (c *call) raisesLimit(s *engine.Step, r *rule.Record) bool {
	stored := r.State.Limit()
	tokens := max(s.Limit.Burst, stored.Burst, s.Limit.N, stored.N)
	return c.op == engine.Charge && s.Limit.Span(tokens) < stored.Span(tokens)
}

// book returns the key's loans after the decided step s has borrowed or returned tokens.
func (c *call) book(s *engine.Step, loans rule.Loans) rule.Loans {
	switch {
	case c.loan.tokens == 0:
	case c.op == engine.Refund:
		loans.Remove(c.loan.madeAt, c.loan.tokens)
	default:
		loans.Lent += s.Taken
	}
	return loans
}

// hasChanged reports whether level and loans differ from what r has stored.
func hasChanged(r *rule.Record, level *rule.Level, loans rule.Loans) bool {
	switch {
	case r.Stale || loans != r.Loans:
		return true
	case level.IsFull():
		return r.State.Rate != nil && !r.State.IsFull(r.Now)
	}
	return !level.State().Equal(r.State)
}
