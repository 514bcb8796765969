package fleet

import (
	"cmp"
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

const (
	// maxDebts is the most keys whose debts a server records, at about 300 bytes each.
	maxDebts = 100_000

	// maxLate is the most refunds that are recorded for one key, and the most draws in doubt.
	maxLate = 256

	// payBatch is how many keys one round trip pays for. One is under way at a time, so live calls come first.
	payBatch = 256
)

// debts are what a server has used of each key and the store has not been charged.
type debts struct {
	count   atomic.Int64 // len(byKey) + len(paying)
	planned atomic.Bool  // a timer will call payDebts
	fullAt  atomic.Int64 // when every debt has refilled, on the store's clock

	mu       sync.Mutex
	most     int
	byKey    map[engine.ID]*debt
	paying   map[engine.ID]chan struct{} // closed once the store has answered
	flushing bool                        // payDebts is running
	again    bool                        // and must go through byKey once more
}

// A debt is what the store must yet hear of one key.
type debt struct {
	limit *engine.Limit
	hash  uint64
	key   storedKey

	used    rule.State // in an outage, from nothing and on the store's clock; it refills as the key would
	since   int64      // when that began
	tokens  int64      // that refused calls were charged without a round trip
	doubts  []doubtfulDraw
	refunds []refund // of draws that the store has counted, or may have
}

// A doubtfulDraw was decided in memory after the store had been sent it and gave no answer.
type doubtfulDraw struct {
	doubt *link.Doubt
	used  rule.State
}

type refund struct {
	tokens  int64
	receipt rule.Receipt
}

// owed returns the whole tokens of a state that have not refilled.
func (d *debt) owed(used rule.State, now rule.Time) int64 {
	var level rule.Level
	level.Load(used, &d.limit.Rate, now)
	return level.Used()
}

// share returns the share of its key's burst that d stands for.
func (d *debt) share(now rule.Time) float64 {
	tokens := d.tokens + d.owed(d.used, now)
	for _, draw := range d.doubts {
		tokens += d.owed(draw.used, now)
	}
	return float64(tokens) / float64(d.limit.Burst)
}

func (s *Server) storeTime() rule.Time {
	now, _ := s.now()
	return onStoreClock(now)
}

// hasDebts reports whether there may be any use that has not refilled.
func (s *Server) hasDebts() bool {
	return s.debts.count.Load() > 0 && s.storeTime().Mono < s.debts.fullAt.Load()
}

// edit calls change with the debt of the key of each step of c that concerns it.
func (s *Server) edit(c *call, concerns func(*engine.Step) bool, change func(d *debt, step *engine.Step, now rule.Time)) {
	all, now := &s.debts, s.storeTime()
	var forgotten map[*engine.Bucket]int
	all.mu.Lock()
	for i := range c.steps {
		step := &c.steps[i]
		if !concerns(step) || step.Limit.Burst == 0 {
			continue
		}
		d := all.byKey[step.ID()]
		if d == nil {
			if len(all.byKey) >= all.most {
				forgotten = all.makeRoom(now, forgotten)
			} else if all.byKey == nil {
				all.byKey = map[engine.ID]*debt{}
			}
			d = &debt{hash: step.Hash, key: storedKey{name: c.keys[i].name, formerly: c.keys[i].formerly}, since: now.Mono}
			all.byKey[step.ID()] = d
		}
		d.limit = step.Limit
		change(d, step, now)
	}
	all.recount()
	all.mu.Unlock()
	for bucket, keys := range forgotten {
		s.events.Forgot(bucket, keys)
	}
}

func (all *debts) recount() { all.count.Store(int64(len(all.byKey) + len(all.paying))) }

// lastsUntil notes that some debt matters until the given time.
func (all *debts) lastsUntil(at int64) { all.fullAt.Store(max(all.fullAt.Load(), at)) }

// makeRoom drops the smallest quarter of the debts, and counts those that had not refilled in forgotten.
func (all *debts) makeRoom(now rule.Time, forgotten map[*engine.Bucket]int) map[*engine.Bucket]int {
	type ranked struct {
		id    engine.ID
		share float64
	}
	ranks := make([]ranked, 0, len(all.byKey))
	for id, d := range all.byKey {
		ranks = append(ranks, ranked{id, d.share(now)})
	}
	slices.SortFunc(ranks, func(a, b ranked) int { return cmp.Compare(a.share, b.share) })
	for _, r := range ranks[:(len(ranks)+3)/4] {
		if delete(all.byKey, r.id); r.share > 0 {
			if forgotten == nil {
				forgotten = map[*engine.Bucket]int{}
			}
			forgotten[r.id.Bucket]++
		}
	}
	return forgotten
}

// recordDebts records what the store has missed of c. With a doubt, the store may have it after all.
func (s *Server) recordDebts(c *call, doubt *link.Doubt) {
	switch c.op {
	case engine.Peek:
	case engine.Reset:
		s.edit(c, func(*engine.Step) bool { return true }, func(d *debt, _ *engine.Step, now rule.Time) {
			*d = debt{limit: d.limit, hash: d.hash, key: d.key, since: now.Mono}
		})
	case engine.Refund:
		s.edit(c, func(step *engine.Step) bool { return step.Cost > 0 && doubt == nil }, s.debts.refund)
	default:
		used := func(step *engine.Step) int64 {
			if c.op == engine.Charge {
				return step.Cost
			}
			return step.Taken
		}
		s.edit(c, func(step *engine.Step) bool { return used(step) > 0 }, func(d *debt, step *engine.Step, now rule.Time) {
			state := &d.used
			if last := len(d.doubts) - 1; doubt != nil && last >= 0 && d.doubts[last].doubt == doubt {
				state = &d.doubts[last].used
			} else if doubt != nil {
				d.doubts = append(d.doubts[max(last+2-maxLate, 0):], doubtfulDraw{doubt: doubt})
				state = &d.doubts[len(d.doubts)-1].used
			}
			var level rule.Level
			level.Load(*state, &d.limit.Rate, now)
			level.Take(used(step), 0)
			*state = level.State()
			s.debts.lastsUntil(now.Mono + level.Wait(d.limit.Burst))
		})
	}
	if !c.writeBack && !s.link.IsDown(c.keys[0].name) { // its node may have come back meanwhile
		go s.payDebts()
	}
}

// refund takes a refund off d if its draw is part of d, and otherwise keeps it for the store.
func (all *debts) refund(d *debt, step *engine.Step, now rule.Time) {
	var level rule.Level
	level.Load(d.used, &d.limit.Rate, now)
	r := step.Receipt
	if drawnSince := r.From == rule.Unconditional.From || r.From+rule.ShortStep >= d.since-rule.Micro; drawnSince && level.Used() >= step.Cost {
		level.Refund(step.Cost, r)
		d.used = level.State()
	} else if len(d.refunds) < maxLate {
		d.refunds = append(d.refunds, refund{step.Cost, r})
		all.lastsUntil(min(r.Until, now.Mono+d.limit.FillTime()))
	}
}

// takeOut removes the debt of a key for the caller to pay. The caller holds all.mu.
func (all *debts) takeOut(id engine.ID, paid chan struct{}) *debt {
	d := all.byKey[id]
	if all.paying == nil {
		all.paying = map[engine.ID]chan struct{}{}
	}
	all.paying[id] = paid
	delete(all.byKey, id)
	return d
}

// payDebtsOf pays the debts of the keys of c, so that c is decided on all that they have used.
func (s *Server) payDebtsOf(ctx context.Context, c *call) error {
	all := &s.debts
	if all.count.Load() == 0 {
		return nil
	}
	up := make([]bool, len(c.steps))
	for i := range up {
		up[i] = !s.link.IsDown(c.keys[i].name)
	}
	var mine []*debt
	var pending []chan struct{}
	paid := make(chan struct{})
	all.mu.Lock()
	for i := range c.steps {
		switch id := c.steps[i].ID(); {
		case !up[i]:
		case all.paying[id] != nil:
			pending = append(pending, all.paying[id])
		case all.byKey[id] != nil:
			mine, pending = append(mine, all.takeOut(id, paid)), append(pending, paid)
		}
	}
	all.mu.Unlock()
	if mine != nil {
		go s.pay(mine, paid)
	}
	for _, paid := range pending {
		select {
		case <-paid:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// payDebts pays the debts of the keys whose nodes are up.
func (s *Server) payDebts() {
	all := &s.debts
	all.mu.Lock()
	if all.again = true; all.flushing {
		all.mu.Unlock()
		return
	}
	all.flushing = true
	for all.again {
		all.again = false
		ids := slices.Collect(maps.Keys(all.byKey))
		for batch := range slices.Chunk(ids, payBatch) {
			s.payBatch(batch)
		}
	}
	if all.flushing = false; len(all.byKey) == 0 {
		all.byKey = nil // a map does not shrink
	}
	all.mu.Unlock()
}

// payBatch pays those of the debts of ids that it can. It releases s.debts.mu meanwhile.
func (s *Server) payBatch(ids []engine.ID) {
	all := &s.debts
	var batch []*debt
	paid := make(chan struct{})
	for _, id := range ids {
		if d := all.byKey[id]; d != nil && all.paying[id] == nil && !s.link.IsDown(d.key.name) {
			batch = append(batch, all.takeOut(id, paid))
		}
	}
	if batch != nil {
		all.mu.Unlock()
		s.pay(batch, paid)
		all.mu.Lock()
	}
}

// pay charges the store with debts that have been taken out, and closes paid. What the store
// does not get is recorded again.
func (s *Server) pay(batch []*debt, paid chan struct{}) {
	ctx, now := context.Background(), s.storeTime()
	charges := &call{op: engine.Charge, story: new(story), writeBack: true}
	refunds := &call{op: engine.Refund, story: charges.story, writeBack: true}
	for _, d := range batch {
		step := engine.Step{Limit: d.limit, Hash: d.hash, Cost: d.tokens + d.owed(d.used, now)}
		for _, draw := range d.doubts {
			one := &call{op: engine.Charge, writeBack: true}
			one.add(engine.Step{Limit: d.limit, Hash: d.hash, Cost: d.owed(draw.used, now)}, d.key)
			if void, err := s.link.IsVoid(ctx, draw.doubt); err != nil {
				s.recordDebts(one, draw.doubt)
				charges.story.cause = err
			} else if void {
				step.Cost += one.steps[0].Cost
			}
		}
		if step.Cost > 0 {
			charges.add(step, d.key)
		}
		for _, r := range d.refunds {
			refunds.add(engine.Step{Limit: d.limit, Hash: d.hash, Cost: r.tokens, Receipt: r.receipt}, d.key)
		}
	}
	for _, c := range [...]*call{charges, refunds} {
		for first := 0; first < len(c.steps); first += payBatch {
			part := c.piece(indexes(first, min(first+payBatch, len(c.steps))))
			if c == refunds && c.story.cause != nil { // a refund must not come before its charge
				s.recordDebts(part, nil)
			} else {
				_ = s.run(ctx, part) // which records what it fails to send
			}
		}
	}

	all := &s.debts
	all.mu.Lock()
	for _, d := range batch {
		delete(all.paying, engine.ID{Bucket: d.limit.Bucket, Hash: d.hash})
	}
	all.recount()
	more := len(all.byKey) > 0 && s.link.Outage() == nil
	all.mu.Unlock()
	if close(paid); more {
		s.payDebtsIn(refusalLife)
	}
}

// payDebtsIn has the debts paid after d, unless that is arranged already.
func (s *Server) payDebtsIn(d time.Duration) {
	if s.debts.planned.CompareAndSwap(false, true) {
		time.AfterFunc(d, func() {
			s.debts.planned.Store(false)
			s.payDebts()
		})
	}
}

func (c *call) add(step engine.Step, key storedKey) {
	c.steps, c.keys = append(c.steps, step), append(c.keys, key)
}

func indexes(from, to int) []int {
	all := make([]int, to-from)
	for i := range all {
		all[i] = from + i
	}
	return all
}
