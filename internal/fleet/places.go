package fleet

import (
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A key of calls in flight is stored as a list of leases, one for each call that has places. This
// file has what calls and renewals do to that list. leases.go decides when a server renews.

// waitLife is how long the entry of a waiting call lasts. The call renews it as it polls.
//
// The first held call of each server is listed along with the leases, so that servers get free
// places in turn. Calls that arrive together could each believe that they are first, so a call is
// listed only from its second try.
const waitLife = int64(time.Second)

// loadPlaces sets the level of s from the stored value of its key.
func loadPlaces(s *engine.Step, value []byte, now rule.Time) {
	all := rule.DecodeLeases(value, now.Mono)
	taken, awaited := all.Count(s.Receipt.Claim())
	s.Level.Load(s.Limit.Holding(taken), &s.Limit.Rate, now)
	s.Ahead = max(s.Ahead, awaited)
}

// savePlaces updates the stored leases with the result of s, the decided step i of c.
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

// releaseHere frees the places of a Refund step in this server's claims, so that they are no longer
// renewed even if the store never gets the refund. It sets step.Keep to the places that the draw
// still has, for savePlaces to store.
func (s *Server) releaseHere(step *engine.Step) {
	now, _ := s.now()
	s.memory.InMemory(engine.Refund, []engine.Step{step.Request()}, now)
	step.Cost, step.Keep = 0, s.memory.Claim(step.ID(), step.Receipt.Claim(), now).Places
}

// A renewal is a job that makes the stored leases of one key match some of this server's claims.
type renewal struct {
	job    link.Job
	leases []lease
	claims []engine.Claim // as of mono
	mono   int64
	reset  []engine.Step // the steps whose leases were ended by a reset on another server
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
