package fleet

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// maxWriteBacks is the most keys that a server keeps a write-back for, at about 350 bytes each. It
// is also the most refunds that it keeps.
const maxWriteBacks = 100_000

// writeBacks records what this server has decided on its own and has yet to tell the store. This
// file fills the record, and writeback_send.go sends it.
type writeBacks struct {
	count   atomic.Int64 // len(byKey) + len(sending)
	planned atomic.Bool  // a timer will call sendWriteBacks
	fullAt  atomic.Int64 // when all the recorded tokens have refilled, on the store's clock

	// leftOutAt is the time of the last draw that was left out of a write-back, because it was too
	// late to learn whether the store had already charged it.
	leftOutAt atomic.Int64

	mu       sync.Mutex
	most     int // the bound on byKey, and on refunds
	byKey    map[engine.ID]*writeBack
	refunds  int                         // the number of refunds in byKey
	sending  map[engine.ID]chan struct{} // those under way; closed once the store has answered
	flushing bool                        // sendWriteBacks is running
	again    bool                        // and must go through byKey once more
}

// A writeBack is what the store has yet to be told about one key.
type writeBack struct {
	limit *engine.Limit
	hash  uint64
	key   storeKey

	used    use   // what the fallback admitted
	tokens  int64 // what remembered refusals charged to a bucket that counts refused calls
	doubts  []doubtfulUse
	refunds []refund
	penalty *rule.Penalty // from a breach during an outage, on the store's clock
}

// A refund is one that has yet to reach the store. If it has a doubt, it was sent and got no
// answer.
type refund struct {
	limit   *engine.Limit
	tokens  int64
	receipt rule.Receipt
	origin  engine.Origin
	doubt   *link.Doubt
}

// fraction returns the size of w as a fraction of its key's burst. The smallest write-backs are
// dropped first.
func (w *writeBack) fraction(now rule.Time) float64 {
	tokens := w.tokens + w.used.owed(now)
	for i := range w.doubts {
		tokens += w.doubts[i].owed(now)
	}
	for _, r := range w.refunds {
		tokens += min(r.tokens, r.receipt.Covers(&r.limit.Rate, now))
	}
	if w.penalty.Wait(now) > 0 {
		tokens += w.limit.Burst
	}
	return float64(tokens) / float64(w.limit.Burst)
}

// hasWriteBacks reports whether any recorded tokens may not have refilled yet.
func (s *Server) hasWriteBacks() bool {
	return s.writeBacks.count.Load() > 0 && s.storeTime().Mono < s.writeBacks.fullAt.Load()
}

// editWriteBacks calls change with the write-back of each step of c for which concerns is true,
// creating the write-back if needed. change returns false if it had to drop something for lack of
// room, which is then reported to the observer.
func (s *Server) editWriteBacks(c *call, concerns func(*engine.Step) bool, change func(w *writeBack, i int, now rule.Time) bool) {
	all, now := &s.writeBacks, s.storeTime()
	forgotten := map[*engine.Bucket]int{}
	all.mu.Lock()
	for i := range c.steps {
		step := &c.steps[i]
		if !concerns(step) || step.Limit.Burst == 0 {
			continue
		}
		w := all.byKey[step.ID()]
		if w == nil {
			if len(all.byKey) >= all.most {
				all.makeRoom(now, forgotten)
			} else if all.byKey == nil {
				all.byKey = map[engine.ID]*writeBack{}
			}
			w = &writeBack{hash: step.Hash, key: storeKey{name: c.storeKeys[i].name, formerly: c.storeKeys[i].formerly}}
			all.byKey[step.ID()] = w
		}
		if w.limit = step.Limit; !change(w, i, now) {
			forgotten[step.Limit.Bucket]++
		}
	}
	all.recount()
	all.mu.Unlock()
	for bucket, keys := range forgotten {
		s.events.Forgot(bucket, keys)
	}
}

func always(*engine.Step) bool { return true }

func (all *writeBacks) recount() { all.count.Store(int64(len(all.byKey) + len(all.sending))) }

// lastsUntil notes that some write-back matters until the given time.
func (all *writeBacks) lastsUntil(at int64) { all.fullAt.Store(max(all.fullAt.Load(), at)) }

// remove takes the write-back of a key out of the record, and returns it.
func (all *writeBacks) remove(id engine.ID) *writeBack {
	w := all.byKey[id]
	all.refunds -= len(w.refunds)
	delete(all.byKey, id)
	return w
}

// makeRoom drops the smallest quarter of the write-backs. It counts those that had not yet refilled
// in forgotten.
func (all *writeBacks) makeRoom(now rule.Time, forgotten map[*engine.Bucket]int) {
	type ranked struct {
		id       engine.ID
		fraction float64
	}
	ranks := make([]ranked, 0, len(all.byKey))
	for id, w := range all.byKey {
		ranks = append(ranks, ranked{id, w.fraction(now)})
	}
	slices.SortFunc(ranks, func(a, b ranked) int { return cmp.Compare(a.fraction, b.fraction) })
	for _, r := range ranks[:(len(ranks)+3)/4] {
		if all.remove(r.id); r.fraction > 0 {
			forgotten[r.id.Bucket]++
		}
	}
}

// recordWriteBacks records what c did, because the store has missed it. A doubt that is not nil
// says that the store may have got c after all.
func (s *Server) recordWriteBacks(c *call, doubt *link.Doubt) {
	switch c.op {
	case engine.Peek:
		return
	case engine.Reset:
		s.editWriteBacks(c, always, func(w *writeBack, _ int, _ rule.Time) bool {
			s.writeBacks.refunds -= len(w.refunds)
			*w = writeBack{limit: w.limit, hash: w.hash, key: w.key}
			return true
		})
	case engine.Refund:
		s.editWriteBacks(c, func(step *engine.Step) bool { return step.Cost > 0 }, func(w *writeBack, i int, now rule.Time) bool {
			return s.writeBacks.recordRefund(w, &c.steps[i], c.storeKeys[i].busyUntil, doubt, now)
		})
	default:
		s.editWriteBacks(c, func(step *engine.Step) bool { return c.used(step) > 0 && !step.InFlight() }, func(w *writeBack, i int, now rule.Time) bool {
			u, step := &w.used, &c.steps[i]
			if c.dropEndedUse(step, now); doubt != nil {
				u = w.doubtful(doubt, now)
			}
			s.writeBacks.lastsUntil(u.add(c.used(step), step, s.sharesOf(step.Limit), c.storeKeys[i].busyUntil, now))
			return true
		})
	}
	if !c.background && !s.link.IsDown(c.storeKeys[0].name) { // its node may have come back meanwhile
		go s.sendWriteBacks()
	}
}

// doubtful returns the use of w that belongs to the given doubt, adding one if there is none.
func (w *writeBack) doubtful(doubt *link.Doubt, now rule.Time) *use {
	at := slices.IndexFunc(w.doubts, func(u doubtfulUse) bool { return u.doubt == doubt })
	if at < 0 {
		at, w.doubts = len(w.doubts), append(w.doubts, doubtfulUse{doubt: doubt})
	}
	w.doubts[at].at = now.Mono
	return &w.doubts[at].use
}

// recordRefund cancels a refund against the use in w if the fallback admitted its draw. It keeps
// what remains for the store, and returns false if there is no room for that.
func (all *writeBacks) recordRefund(w *writeBack, step *engine.Step, busyUntil int64, doubt *link.Doubt, now rule.Time) bool {
	r := refund{step.Limit, step.Cost, step.Receipt, step.Origin, doubt}
	if step.Origin == engine.Fallback && doubt == nil {
		r.tokens = w.used.subtract(r.tokens, r.receipt, now)
	}
	if r.receipt.Until == rule.Unconditional.Until { // give it an end, or it would be valid however late it reached the store
		r.receipt.Until, r.receipt.Slack = busyUntil, 0
	}
	switch {
	case r.tokens == 0 || r.receipt.Until <= now.Mono:
	case all.refunds >= all.most:
		return false
	default:
		w.refunds, all.refunds = append(w.refunds, r), all.refunds+1
		all.lastsUntil(r.receipt.Until)
	}
	return true
}

// boundRefunds prepares a Refund for the store. It frees places on this server at once, and reduces
// the refunds of draws that were decided in an outage to what the store is charged for them.
func (s *Server) boundRefunds(c *call) {
	for i := range c.steps {
		switch step := &c.steps[i]; {
		case step.InFlight():
			s.releaseHere(step)
		case s.writeBacks.wasLeftOut(step.Origin, step.Receipt):
			step.Cost = 0
		case step.Origin != engine.Home: // the receipt counts each token once for each share
			n, rate, now := s.sharesOf(step.Limit), &step.Limit.Rate, s.storeTime()
			step.Cost = min(step.Cost, (step.Receipt.Covers(rate, now)+n-1)/n)
			if rate.Window && step.Receipt == rule.Unconditional { // its write-back expires with this window, so the refund must too
				_, step.Receipt.Until = windowAt(rate, now.Mono)
			}
		}
	}
}

// wasLeftOut reports whether the store may never have been charged for the draw of a receipt.
func (all *writeBacks) wasLeftOut(origin engine.Origin, receipt rule.Receipt) bool {
	at := all.leftOutAt.Load()
	return origin == engine.Doubted && at != 0 && receipt.From <= at-rule.MaxLag
}
