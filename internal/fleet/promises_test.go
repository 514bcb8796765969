package fleet_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// This file judges a simulation from its record alone, by plain counting.

const timeout = 500 * ms

type verdict []string

// need records a broken promise. Its text starts with the promise's name.
func (v *verdict) need(ok bool, format string, args ...any) {
	if !ok && len(*v) < 10 {
		*v = append(*v, fmt.Sprintf(format, args...))
	}
}

func (s *simulation) judge(stored *[buckets][keys]int) verdict {
	var v verdict
	for _, c := range s.calls {
		v.need(c.err == nil, "answers: the call at %v failed: %v", c.span, c.err)
		v.need(!c.fellBack || s.nearOutage(c.span), "no false outage: the call at %v fell back", c.span)
		v.need(c.to-c.from <= s.longestWait(&c)+c.hold, "waits: the call at %v took %v", c.span, c.to-c.from)
	}
	for key := range keys {
		s.judgeTotal(&v, quota, key, stored[quota][key])
		s.judgeShares(&v, key)
		s.judgeRate(&v, key)
		s.judgeWarning(&v, key)
		s.judgePlaces(&v, key, stored[places][key])
		s.judgeLockout(&v, key)
	}
	s.judgeTotal(&v, loans, 0, stored[loans][0])
	return v
}

// longestWait allows for a stall, and for the round trips of a chain and of a write-back before it.
func (s *simulation) longestWait(c *call) time.Duration {
	wait := 200*ms + 12*s.latency
	switch {
	case !s.nearOutage(c.span):
		return wait
	case s.sharded:
		return wait + 2*timeout // one for each node
	}
	return wait + timeout
}

func (s *simulation) outages() []fault {
	return slices.DeleteFunc(slices.Clone(s.faults), func(f fault) bool { return f.kind == stall })
}

// nearOutage reports whether a call met an outage, or began within a second of the end of one.
func (s *simulation) nearOutage(c span) bool {
	return slices.ContainsFunc(s.outages(), func(f fault) bool { return c.to >= f.from && c.from < f.to+time.Second })
}

// drawsOn yields the calls that drew from a key, each with that draw.
func (s *simulation) drawsOn(bucket, key int) func(func(*call, draw) bool) {
	return func(yield func(*call, draw) bool) {
		for i := range s.calls {
			for _, d := range s.calls[i].draws {
				if d.bucket == bucket && d.key == key && !yield(&s.calls[i], d) {
					return
				}
			}
		}
	}
}

// judgeTotal checks a key that does not refill against its limit, and against what the store was charged.
func (s *simulation) judgeTotal(v *verdict, bucket, key, stored int) {
	name, burst := fmt.Sprint(bucketNames[bucket], " ", key), s.bursts[bucket]
	var admitted, mayBeLost, unsure, refusedCost int
	for c, d := range s.drawsOn(bucket, key) {
		switch {
		case c.allowed:
			// A call that was under way may have been refused by the store, and then admitted in memory.
			inDoubt := c.to > c.from && (len(c.draws) > 1 || admitted >= burst-s.size)
			if admitted += d.cost; c.fellBack && (inDoubt || c.server.life.to < time.Hour) {
				mayBeLost += d.cost
			}
		case c.fellBack || len(c.draws) > 1 && s.sharded && s.nearOutage(c.span):
			unsure += d.cost // the store may have admitted it just as it went down
		case len(c.draws) == 1:
			refusedCost = d.cost
		}
	}
	var play, late int
	if bucket == loans {
		play = burst / 40
	}
	for _, p := range s.servers {
		if p.life.from > 0 && s.nearOutage(span{p.life.from, p.life.from + settled}) && p.life.from < runFor {
			late++
		}
	}

	if len(s.outages()) == 0 {
		v.need(admitted <= burst+play, "exact: %s admitted %d of %d", name, admitted, burst)
		if lostLoans := bucket == loans && len(s.servers) > s.size+1; !s.sharded && !lostLoans {
			v.need(refusedCost == 0 || admitted+refusedCost > burst, "exact: %s refused a call, and admitted only %d of %d", name, admitted, burst)
		}
	}
	v.need(admitted <= (2+late)*burst+len(s.servers)+play, "shares: %s admitted %d of %d", name, admitted, burst)
	v.need(stored >= admitted-mayBeLost, "write-back: %s admitted %d, and the store has %d", name, admitted, stored)
	if bucket == quota { // a loan that cannot be given back stays paid
		v.need(stored <= admitted+min(unsure, s.callsAtOutages()), "once: %s admitted %d, and the store has %d", name, admitted, stored)
	}
}

// callsAtOutages returns how many calls were under way when the store went down, or before that was known.
func (s *simulation) callsAtOutages() (n int) {
	for _, c := range s.calls {
		if slices.ContainsFunc(s.outages(), func(f fault) bool { return c.to >= f.from && c.from < f.to+time.Second }) && c.to > c.from {
			n++
		}
	}
	return n
}

// judgeShares checks that in the first outage each server admitted its share of what it last
// saw of a quota: no more, and no fewer before it refused.
func (s *simulation) judgeShares(v *verdict, key int) {
	outages := s.outages()
	if len(outages) == 0 || s.sharded { // one node may come back before the other
		return
	}
	down := outages[0]
	var fewest, most int // servers that the others may have counted
	for _, p := range s.servers {
		if p.life.from < down.from {
			most++
		}
		if p.life.from < down.from-settled+ms && p.life.to > down.from {
			fewest++
		}
	}
	for _, p := range s.servers {
		if p.life.from >= down.from-settled+ms || p.life.to <= down.from {
			continue
		}
		left, admitted, refused := s.bursts[quota], 0, false
		for c, d := range s.drawsOn(quota, key) {
			switch {
			case c.server != p || c.to >= down.to:
			case !c.fellBack:
				left = min(left, d.left)
			case c.allowed:
				admitted++
			case len(c.draws) == 1:
				refused = true
			}
		}
		v.need(admitted <= (left+fewest-1)/fewest, "shares: one of %d servers admitted %d of the %d that were left", fewest, admitted, left)
		v.need(!refused || admitted >= left/most, "shares: one of %d servers admitted only %d of the %d that were left", most, admitted, left)
	}
}

// judgeRate checks each stretch of time against the larger limit: for the fleet while the
// store is up, and for each server always.
func (s *simulation) judgeRate(v *verdict, key int) {
	limit := s.style.rates[0]
	var passed []*call
	for c := range s.drawsOn(rate, key) {
		if c.allowed {
			passed = append(passed, c)
		}
	}
	for i, first := range passed {
		var inStore, alone int
		end := first.to
		for _, c := range passed[i:] {
			if end = max(end, c.to); !c.fellBack {
				inStore++
			} else if c.server == first.server {
				alone++
			}
			most := limit.Burst() + int((end-first.from).Seconds()*float64(limit.Count()))
			if s.style.sliding {
				most = limit.Count() * int(1+(end-first.from)/limit.Period())
			}
			v.need(inStore <= most, "exact: the store admitted %d from %v to %v", inStore, first.from, end)
			v.need(alone <= most, "whole: one server admitted %d from %v to %v", alone, first.from, end)
		}
	}
}

// judgeWarning checks that one call was warned of a quota that was half used. On a store with
// several nodes, a chain that is refused has its tokens for a moment, so a key may cross the mark again.
func (s *simulation) judgeWarning(v *verdict, key int) {
	if len(s.outages()) > 0 {
		return
	}
	var admitted, warned int
	for c := range s.drawsOn(quota, key) {
		if c.allowed {
			admitted++
		}
		if c.warned {
			warned++
		}
	}
	want := min(admitted/((s.bursts[quota]+1)/2), 1)
	v.need(warned == want || s.sharded && warned > want, "warning: %d calls were warned, at %d of %d", warned, admitted, s.bursts[quota])
}

// judgePlaces checks the calls that were under way as each was admitted: those that the store
// admitted to the whole fleet, and all those of its own server.
func (s *simulation) judgePlaces(v *verdict, key, stored int) {
	limit := s.bursts[places]
	for c := range s.drawsOn(places, key) {
		var inStore, alone int
		for other := range s.drawsOn(places, key) {
			if !other.allowed || !(span{other.to, other.to + other.lasts}).has(c.to) {
				continue
			}
			if !other.fellBack && (other.hold == 0 || !s.nearOutage(other.span)) { // the first held call asks for the others, and only it is told
				inStore++
			}
			if other.server == c.server {
				alone++
			}
		}
		v.need(inStore <= limit, "places: the store had given out %d of %d at %v", inStore, limit, c.to)
		v.need(alone <= limit, "places: one server had %d of %d at %v", alone, limit, c.to)
	}
	if restarted := len(s.servers) > s.size+1; !restarted || len(s.outages()) == 0 {
		v.need(stored == 0, "places: %d are still taken after the last call", stored)
	}
}

// judgeLockout checks that the store admitted nothing during a lockout, and that each was twice as long as the last.
func (s *simulation) judgeLockout(v *verdict, key int) {
	next := firstLockout
	for breach := range s.drawsOn(guesses, key) {
		if breach.reason != ratelimit.Exhausted || breach.fellBack {
			continue
		}
		v.need(breach.retryAfter == next || len(s.outages()) > 0, "lockout: the one at %v lasted %v, not %v", breach.span, breach.retryAfter, next)
		next = min(2*next, longestLockout)
		for c := range s.drawsOn(guesses, key) {
			during := c.from > breach.to && c.to < breach.from+breach.retryAfter
			v.need(!during || c.fellBack || c.reason == ratelimit.LockedOut, "lockout: the call at %v missed the one at %v", c.span, breach.span)
		}
	}
}
