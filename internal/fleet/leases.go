package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// The engine's claims are the truth about which places this server's calls occupy, and a renewal
// makes the store's leases match them. So a renewal also writes back places that were taken in an
// outage, and repairs a release that was lost.

// leasePause is the time between renewals. A lease survives two failed renewals in a row.
const leasePause = 7 * time.Second

// leases tracks the claims of this server that the store has, may have, or must be told of.
type leases struct {
	count atomic.Int64 // len(byName)

	mu     sync.Mutex // guards what follows, and all that the keys hold
	byName map[string]*leasedKey
	timer  *time.Timer // runs while there are leases
}

// A leasedKey is this server's leases on one key.
type leasedKey struct {
	name    string
	byClaim map[int64]*lease

	behind  bool          // the store may have missed a change, so the key's next call waits for a renewal
	renewed chan struct{} // closed when the renewals under way have ended; nil if there are none
	retry   bool          // another renewal was asked for during the one under way
}

// A lease tracks one claim, whose stored form is a [rule.Lease].
type lease struct {
	step    engine.Step   // names the key and the claim
	takenAt int64         // on the store's clock
	sentAt  time.Duration // when the store may last have got it, on Server.elapsed; 0 if never

	due, renewing bool // it belongs to the key's next renewal; it belongs to the one under way
}

// noteLeases updates the leases after a call that has steps for places. sent says that the store
// may have carried out the call, and stored that it certainly has.
func (s *Server) noteLeases(c *call, steps []engine.Step, sent, stored bool) {
	for i := range steps {
		if steps[i].InFlight() {
			s.noteLease(c.op, &steps[i], c.storeKeys[i].name, sent, stored)
		}
	}
}

func (s *Server) noteLease(op engine.Op, step *engine.Step, name string, sent, stored bool) {
	all, claim := &s.leases, step.Receipt.Claim()
	all.mu.Lock()
	defer all.mu.Unlock()
	k := all.byName[name]
	var l *lease
	switch {
	case op.Draws() && (step.Taken > 0 || sent && !stored):
		k, l = s.leaseOf(name, claim)
		if l.step, l.takenAt = step.Request(), step.Level.Now.Mono; sent {
			l.sentAt = s.elapsed()
		}
	case k == nil:
		return
	case op == engine.Reset:
		s.renewKey(k) // which drops the leases that have ended
		return
	case op == engine.Refund && k.byClaim[claim] != nil:
		if l = k.byClaim[claim]; step.Keep == 0 && !l.renewing && (stored || l.sentAt == 0) {
			delete(k.byClaim, claim)
			all.dropIfUnused(k)
			return
		}
	default:
		return
	}
	if !stored {
		if l.due, k.behind = true, true; !s.link.IsDown(name) { // its node is only busy, or has come back meanwhile
			k.retry = true
			s.startRenewals(k)
		}
	}
}

// leaseOf returns the lease of a claim and its key, and adds those that are new. The caller holds s.leases.mu.
func (s *Server) leaseOf(name string, claim int64) (*leasedKey, *lease) {
	all := &s.leases
	if all.byName == nil {
		all.byName, all.timer = map[string]*leasedKey{}, time.AfterFunc(leasePause, s.renewLeases)
	}
	k := all.byName[name]
	if k == nil {
		k = &leasedKey{name: name, byClaim: map[int64]*lease{}}
		all.byName[name] = k
		all.count.Add(1)
	}
	if k.byClaim[claim] == nil {
		k.byClaim[claim] = new(lease)
	}
	return k, k.byClaim[claim]
}

// dropIfUnused forgets k if it has no leases and is not being renewed. The caller holds all.mu.
func (all *leases) dropIfUnused(k *leasedKey) {
	if len(k.byClaim) > 0 || k.renewed != nil {
		return
	}
	if delete(all.byName, k.name); all.count.Add(-1) == 0 {
		all.timer.Stop()
		all.byName, all.timer = nil, nil
	}
}

// storeLeasesOf renews those keys of c whose leases are behind, and waits for that. The store then
// decides c knowing all of this server's places.
func (s *Server) storeLeasesOf(ctx context.Context, c *call) error {
	all := &s.leases
	if all.count.Load() == 0 || !c.op.Draws() && c.op != engine.Peek {
		return nil
	}
	var pending []chan struct{}
	for i := range c.steps {
		if !c.steps[i].InFlight() {
			continue
		}
		all.mu.Lock()
		if k := all.byName[c.storeKeys[i].name]; k != nil && k.behind && !s.link.IsDown(k.name) {
			pending = append(pending, s.startRenewals(k))
		}
		all.mu.Unlock()
	}
	return awaitAll(ctx, pending)
}

// renewLeases makes the store agree with all of this server's claims.
func (s *Server) renewLeases() {
	all := &s.leases
	all.mu.Lock()
	if all.timer != nil {
		all.timer.Reset(leasePause)
	}
	names := slices.Collect(maps.Keys(all.byName))
	all.mu.Unlock()
	for batch := range slices.Chunk(names, backgroundBatch) {
		var pending []chan struct{}
		all.mu.Lock()
		for _, name := range batch {
			if k := all.byName[name]; k != nil {
				pending = append(pending, s.renewKey(k))
			}
		}
		all.mu.Unlock()
		_ = awaitAll(context.Background(), pending)
	}
}

// renewKey marks all the leases of k as due, and calls startRenewals.
func (s *Server) renewKey(k *leasedKey) (renewed chan struct{}) {
	for _, l := range k.byClaim {
		l.due = true
	}
	k.retry = true
	return s.startRenewals(k)
}

// startRenewals renews k in the background until none of its leases is due, or a renewal fails. It
// returns a channel that is closed then. The caller holds s.leases.mu.
func (s *Server) startRenewals(k *leasedKey) (renewed chan struct{}) {
	if k.renewed == nil {
		k.renewed = make(chan struct{})
		go s.runRenewals(k)
	}
	return k.renewed
}

func (s *Server) runRenewals(k *leasedKey) {
	all := &s.leases
	all.mu.Lock()
	defer all.mu.Unlock()
	for again := true; again; {
		r := s.nextRenewal(k)
		if len(r.leases) == 0 {
			k.behind = false
			break
		}
		all.mu.Unlock()
		stored := s.sendRenewal(r)
		all.mu.Lock()
		s.finishRenewal(k, r, stored)
		again = stored || k.retry
	}
	close(k.renewed)
	k.renewed = nil
	all.dropIfUnused(k)
}

// nextRenewal returns the renewal of the leases of k that are due. The caller holds s.leases.mu.
func (s *Server) nextRenewal(k *leasedKey) *renewal {
	now, _ := s.now()
	r := &renewal{mono: now.Mono}
	r.job.Keys, r.job.Task, k.retry = []string{k.name}, r, false
	for _, l := range k.byClaim {
		if l.due {
			l.due, l.renewing = false, true
			r.leases, r.claims = append(r.leases, *l), append(r.claims, s.claimOf(l, now))
		}
	}
	return r
}

func (s *Server) claimOf(l *lease, now rule.Time) engine.Claim {
	return s.memory.Claim(l.step.ID(), l.step.Receipt.Claim(), now)
}

// sendRenewal sends r and reports whether the store has carried it out.
func (s *Server) sendRenewal(r *renewal) (stored bool) {
	if s.link.Start(&r.job); s.link.Wait(context.Background(), &r.job) != nil {
		return false
	}
	for i := range r.reset {
		s.releaseHere(&r.reset[i])
	}
	return true
}

// finishRenewal updates the leases of k with the result of r. The caller holds s.leases.mu.
func (s *Server) finishRenewal(k *leasedKey, r *renewal, stored bool) {
	now, _ := s.now()
	elapsed := s.elapsed()
	for i := range r.leases {
		claim, sent := r.leases[i].step.Receipt.Claim(), r.claims[i].Places
		l := k.byClaim[claim]
		if l.renewing = false; sent > 0 && (stored || r.job.Doubt != nil) {
			l.sentAt = elapsed
		}
		switch places := s.claimOf(l, now).Places; {
		case stored && places != sent: // the claim changed meanwhile, and r may have overwritten that
			l.due = true
		case places == 0 && (stored || l.sentAt == 0 || int64(elapsed-l.sentAt) > rule.LeaseLife):
			delete(k.byClaim, claim)
		case !stored:
			l.due, k.behind = true, true
		}
	}
}
