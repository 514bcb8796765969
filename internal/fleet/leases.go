package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A key in flight is stored as a list of leases, one for each call that has places. The engine
// knows which places this server's calls have. A renewal makes the store agree with that, so it
// also writes back the places of an outage, and makes up for a release that was lost.

const (
	// leasePause is the time between renewals. A lease outlasts two that fail.
	leasePause = 7 * time.Second

	// The first held call of each server is listed too, so that servers get free places in
	// turn. Its entry lasts for waitLife, and it renews that as it asks again.
	waitLife = int64(time.Second)
)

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
	case !s.Sheds && c.steps[i].Ahead == 0 && s.Ahead == awaited && lease.Until-now < waitLife*3/4:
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

// leases are the claims of this server that the store has, may have, or must be told of.
type leases struct {
	count atomic.Int64 // len(byClaim)

	mu      sync.Mutex
	byClaim map[int64]*lease
	timer   *time.Timer // runs while there are leases

	renewing sync.Mutex // held for a whole renewal
}

type lease struct {
	step    engine.Step // names the key and the claim
	name    string
	takenAt int64 // on the store's clock

	// These are guarded by leases.mu.
	sentAt   time.Duration // when the store may last have got it, on Server.elapsed; 0 if never
	renewing bool
}

// noteLeases follows each call with steps in flight. sent says that the store may have it, and
// stored that it has.
func (s *Server) noteLeases(c *call, steps []engine.Step, sent, stored bool) {
	all := &s.leases
	for i := range steps {
		step := &steps[i]
		if !step.InFlight() {
			continue
		}
		all.mu.Lock()
		switch l := all.byClaim[step.Receipt.Claim()]; {
		case c.op.Draws() && (step.Taken > 0 || sent && !stored):
			l = &lease{step: step.Request(), name: c.keys[i].name, takenAt: step.Level.Now.Mono}
			if sent {
				l.sentAt = s.elapsed()
			}
			s.addLease(l)
		case c.op == engine.Refund && step.Keep == 0 && l != nil && !l.renewing && (stored || l.sentAt == 0):
			all.remove(l)
		}
		if all.mu.Unlock(); c.story.fellBack && !stored && !s.link.IsDown(c.keys[i].name) { // its node has come back meanwhile
			go s.renewLeases()
		}
	}
}

func (s *Server) addLease(l *lease) {
	all := &s.leases
	if all.byClaim == nil {
		all.byClaim, all.timer = map[int64]*lease{}, time.AfterFunc(leasePause, s.renewLeases)
	}
	all.byClaim[l.step.Receipt.Claim()] = l
	all.count.Store(int64(len(all.byClaim)))
}

func (all *leases) remove(l *lease) {
	delete(all.byClaim, l.step.Receipt.Claim())
	if all.count.Store(int64(len(all.byClaim))); len(all.byClaim) == 0 && all.timer != nil {
		all.timer.Stop()
		all.byClaim, all.timer = nil, nil
	}
}

// renewLeases makes the store agree with all of this server's claims.
func (s *Server) renewLeases() {
	all := &s.leases
	all.mu.Lock()
	if all.timer != nil {
		all.timer.Reset(leasePause)
	}
	all.mu.Unlock()
	all.renewing.Lock()
	defer all.renewing.Unlock()
	all.mu.Lock()
	due := slices.Collect(maps.Values(all.byClaim))
	all.mu.Unlock()
	for len(due) > 0 {
		due = s.renew(due)
	}
}

// A renewal makes the store agree with some claims on one key.
type renewal struct {
	job    link.Job
	leases []*lease
	claims []engine.Claim // as of mono
	mono   int64
	reset  []*lease // those that a reset on another server has ended
}

// Change implements [link.Task].
func (r *renewal) Change(now int64, values link.Values) (keep func()) {
	all := rule.DecodeLeases(values.Get(0), now)
	stored := make(map[int64]rule.Lease, len(all.List))
	for _, lease := range all.List {
		stored[lease.Claim] = lease
	}
	var reset []*lease
	for i, l := range r.leases {
		claim, places := l.step.Receipt.Claim(), r.claims[i].Places
		if old := stored[claim]; old.Places > 0 {
			places = min(places, old.Places) // a refund may have overtaken r
		} else if l.takenAt <= all.ResetAt {
			reset, places = append(reset, l), 0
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

// renew sends a renewal for each key of due. It returns the leases that need another, because
// their places were given back meanwhile and the renewal may have put them in again.
func (s *Server) renew(due []*lease) (again []*lease) {
	s.leases.mu.Lock()
	for _, l := range due {
		l.renewing = true
	}
	s.leases.mu.Unlock()
	now, _ := s.now()
	byKey := map[string]*renewal{}
	for _, l := range due {
		r := byKey[l.name]
		if r == nil {
			r = &renewal{mono: now.Mono}
			r.job.Keys, r.job.Task, byKey[l.name] = []string{l.name}, r, r
		}
		r.leases, r.claims = append(r.leases, l), append(r.claims, s.claimOf(l, now))
	}
	for batch := range slices.Chunk(slices.Collect(maps.Values(byKey)), payBatch) {
		for _, r := range batch {
			s.link.Start(&r.job)
		}
		for _, r := range batch {
			again = s.finishRenewal(r, again)
		}
	}
	return again
}

func (s *Server) claimOf(l *lease, now rule.Time) engine.Claim {
	return s.memory.Claim(l.step.ID(), l.step.Receipt.Claim(), now)
}

// finishRenewal waits for r, and appends its leases that need another renewal to again.
func (s *Server) finishRenewal(r *renewal, again []*lease) []*lease {
	stored := s.link.Wait(context.Background(), &r.job) == nil
	for i := 0; stored && i < len(r.reset); i++ {
		s.releaseHere(new(r.reset[i].step.Request()))
	}
	now, _ := s.now()
	all, elapsed := &s.leases, s.elapsed()
	all.mu.Lock()
	defer all.mu.Unlock()
	for i, l := range r.leases {
		if l.renewing = false; r.claims[i].Places > 0 && (stored || r.job.Doubt != nil) {
			l.sentAt = elapsed
		}
		switch {
		case s.claimOf(l, now).Places > 0:
		case stored && r.claims[i].Places > 0:
			again = append(again, l)
		case stored || l.sentAt == 0 || int64(elapsed-l.sentAt) > rule.LeaseLife:
			all.remove(l)
		}
	}
	return again
}
