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

// maxWriteBacks is the most keys whose debts a server records, at about 350 bytes each. It records as many refunds.
const maxWriteBacks = 100_000

// debts are what a server has used of each key and the store has not been charged.
type writeBacks struct {
	count   atomic.Int64 // len(byKey) + len(paying)
	planned atomic.Bool  // a timer will call sendWriteBacks
	fullAt  atomic.Int64 // when every debt has refilled, on the store's clock

	// leftOutAt is the time of the last draw that was not written back because its fate was unknown.
	leftOutAt atomic.Int64

	mu       sync.Mutex
	most     int
	byKey    map[engine.ID]*writeBack
	refunds  int                         // in byKey
	sending  map[engine.ID]chan struct{} // closed once the store has answered
	flushing bool                        // sendWriteBacks is running
	again    bool                        // and must go through byKey once more
}

// A debt is what the store must yet hear of one key.
type writeBack struct {
	limit *engine.Limit
	hash  uint64
	key   storeKey

	used    use   // in an outage
	tokens  int64 // that refused calls were charged without a round trip
	doubts  []doubtfulUse
	refunds []refund
	penalty *rule.Penalty // that the key got in an outage, on the store's clock
}

// A use is tokens that a server has admitted alone. They refill at the server's share of the
// key's rate, and only once the tokens that were in use before them are back. Otherwise the
// store and each server would all take off the same refill.
type use struct {
	limit  *rule.Rate // nil until something is used
	shares int64      // each token counts that many times in state
	from   int64      // when the refill begins
	state  rule.State // on the store's clock
}

func (u *use) level(now rule.Time) (level rule.Level) {
	level.Load(u.state, u.limit, now.Add(max(u.from-now.Mono, 0)))
	return level
}

// owed returns the whole tokens that have not refilled.
func (u *use) owed(now rule.Time) int64 {
	if u.limit == nil {
		return 0
	}
	level := u.level(now)
	return (level.Used() + u.shares - 1) / u.shares
}

// add adds the tokens that step has used, and returns when all are back. busyUntil is that of [storeKey].
func (u *use) add(tokens int64, step *engine.Step, shares, busyUntil int64, now rule.Time) (backAt int64) {
	limit := &step.Limit.Rate
	if u.limit != nil && limit.Kind == rule.Sliding { // whose lots keep their times under any limit
		u.limit = limit
	}
	if u.limit != limit {
		tokens += u.owed(now)
		if *u = (use{limit: limit, shares: 1}); limit.Kind == rule.Even && !limit.Window { // the tokens of a window come back whatever else is in use
			u.shares, u.from = shares, busyUntil
		}
	}
	// A late reply makes the store's clock seem to step back, which must not add to what is owed.
	u.from = max(u.from, now.Mono)
	level := u.level(now)
	if lot, ok := step.Lot(); ok {
		level.TakeLot(lot)
	} else {
		level.Take(min(tokens, rule.MaxTokens/u.shares)*u.shares, 0)
	}
	u.state = level.State()
	return u.state.Full
}

// subtract takes off up to the given tokens of a draw, and returns the rest.
func (u *use) subtract(tokens int64, draw rule.Receipt, now rule.Time) (rest int64) {
	back := min(tokens, u.owed(now))
	if back > 0 {
		level, receipt := u.level(now), rule.Unconditional
		if u.limit.Kind == rule.Sliding { // it says which lot the tokens are in
			receipt.Until = draw.Until
		}
		level.Refund(back*u.shares, receipt)
		u.state = level.State()
	}
	return tokens - back
}

// A doubtfulUse was admitted in memory after the store had been sent it and gave no answer.
type doubtfulUse struct {
	use
	doubt *link.Doubt
	at    int64 // when the last of it was admitted
}

// A refund is one that the store has not been sent, or with a doubt may not have got.
type refund struct {
	limit   *engine.Limit
	tokens  int64
	receipt rule.Receipt
	origin  engine.Origin
	doubt   *link.Doubt
}

// share returns the share of its key's burst that d stands for.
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

func (s *Server) storeTime() rule.Time {
	now, _ := s.now()
	return onStoreClock(now)
}

// Now returns the store's time in Unix nanoseconds, as far as it is known.
func (s *Server) Now() int64 { return s.storeTime().Mono }

// hasWriteBacks reports whether there may be any use that has not refilled.
func (s *Server) hasWriteBacks() bool {
	return s.writeBacks.count.Load() > 0 && s.storeTime().Mono < s.writeBacks.fullAt.Load()
}

// edit calls change with the debt of the key of each step of c that concerns it. Change
// reports false if the record had no room.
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

// lastsUntil notes that some debt matters until the given time.
func (all *writeBacks) lastsUntil(at int64) { all.fullAt.Store(max(all.fullAt.Load(), at)) }

// remove takes the debt of a key out of the record.
func (all *writeBacks) remove(id engine.ID) *writeBack {
	w := all.byKey[id]
	all.refunds -= len(w.refunds)
	delete(all.byKey, id)
	return w
}

// makeRoom drops the smallest quarter of the debts, and counts those that had not refilled in forgotten.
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

// recordWriteBacks records what the store has missed of c. With a doubt, the store may have it after all.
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

// doubtful returns the part of d that is under doubt.
func (w *writeBack) doubtful(doubt *link.Doubt, now rule.Time) *use {
	at := slices.IndexFunc(w.doubts, func(u doubtfulUse) bool { return u.doubt == doubt })
	if at < 0 {
		at, w.doubts = len(w.doubts), append(w.doubts, doubtfulUse{doubt: doubt})
	}
	w.doubts[at].at = now.Mono
	return &w.doubts[at].use
}

// recordRefund takes a refund off d if its draw is part of d, and otherwise keeps it for the
// store. It reports false if there is no room for that.
func (all *writeBacks) recordRefund(w *writeBack, step *engine.Step, busyUntil int64, doubt *link.Doubt, now rule.Time) bool {
	r := refund{step.Limit, step.Cost, step.Receipt, step.Origin, doubt}
	if step.Origin == engine.Fallback && doubt == nil {
		r.tokens = w.used.subtract(r.tokens, r.receipt, now)
	}
	if r.receipt.Until == rule.Unconditional.Until { // it would hold however late it reached the store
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

// boundRefunds readies a Refund for the store. It narrows the refunds of draws that were decided in an outage.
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
			if rate.Window && step.Receipt == rule.Unconditional { // the write-back of its use ends with this window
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
