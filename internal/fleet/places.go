package fleet

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A key in flight is stored as a list of leases, one for each call that has places. This file
// is what calls and renewals do to that list, and leases.go says when a server renews.

// The first held call of each server is listed too, so that servers get free places in
// turn. Calls that arrive together could each take themselves for the first, so a call is listed
// only when it asks again. Its entry lasts for waitLife, and it renews that as it goes on asking.
const waitLife = int64(time.Second)

// loadPlaces sets the level of s from the stored value of its key.
func loadPlaces(s *engine.Step, value []byte, now rule.Time) {
	all := rule.DecodeLeases(value, now.Mono)
	taken, awaited := all.Count(s.Receipt.Claim())
	s.Level.Load(s.Limit.Holding(taken), &s.Limit.Rate, now)
	s.Ahead = max(s.Ahead, awaited)
}

// savePlaces stores what step i of c has come to, which is s.
func (c *call) savePlaces(i int, s *engine.Step, values link.Values) {
	now, claim := s.Level.Now.Mono, s.Receipt.Claim()
	all := rule.DecodeLeases(values.Get(i), now)
	_, awaited := all.Count(claim)
	switch lease := all.Find(claim); {
	case c.op == engine.Reset:
		all = rule.Leases{ResetAt: now, Changed: true}
	case c.op == engine.Refund: // see Server.releaseHere
		if lease.Places < 0 || lease.Places > s.Keep {
			all.Set(rule.Lease{Claim: claim, Places: s.Keep, Until: lease.Until})
		}
	case s.Taken > 0:
		all.Set(rule.Lease{Claim: claim, Places: s.Taken, Until: now + min(s.Life(), rule.LeaseLife)})
	case s.Outcome != engine.Queued:
		all.Set(rule.Lease{Claim: claim})
	case c.steps[i].Waited && !s.Sheds && c.steps[i].Ahead == 0 && s.Ahead == awaited && lease.Until-now < waitLife*3/4:
		all.Set(rule.Lease{Claim: claim, Places: -s.Cost, Until: now + waitLife})
	}
	if all.Changed {
		value, ttl := all.Encode(now)
		values.Set(i, value, ttl)
	}
}

// releaseHere gives back the places of the Refund step on this server, so that their renewals
// end whatever becomes of the call. It leaves in step.Keep how many the draw still has.
func (s *Server) releaseHere(step *engine.Step) {
	now, _ := s.now()
	s.memory.InMemory(engine.Refund, []engine.Step{step.Request()}, now)
	step.Cost, step.Keep = 0, s.memory.Claim(step.ID(), step.Receipt.Claim(), now).Places
}

// A renewal makes the store agree with some claims on one key.
type renewal struct {
	job    link.Job
	leases []lease
	claims []engine.Claim // as of mono
	mono   int64
	reset  []engine.Step // of the leases that a reset on another server has ended
}

// Change implements [link.Task].
func (r *renewal) Change(now int64, values link.Values) (keep func()) {
	all := rule.DecodeLeases(values.Get(0), now)
	stored := make(map[int64]rule.Lease, len(all.List))
	for _, lease := range all.List {
		stored[lease.Claim] = lease
	}
	var reset []engine.Step
	for i := range r.leases {
		l := &r.leases[i]
		claim, places := l.step.Receipt.Claim(), r.claims[i].Places
		if old := stored[claim]; old.Places > 0 {
			places = min(places, old.Places) // a refund may have overtaken r
		} else if l.takenAt <= all.ResetAt {
			reset, places = append(reset, l.step), 0
		} else if old.Places == 0 {
			all.List = append(all.List, rule.Lease{Claim: claim})
		}
		stored[claim] = rule.Lease{Claim: claim, Places: places, Until: now + min(r.claims[i].LapseAt-r.mono, rule.LeaseLife)}
	}
	for i := range all.List {
		all.List[i] = stored[all.List[i].Claim]
	}
	all.List = slices.DeleteFunc(all.List, func(lease rule.Lease) bool { return lease.Places == 0 })
	value, ttl := all.Encode(now)
	values.Set(0, value, ttl)
	return func() { r.reset = reset }
}
