package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/link"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// payBatch is how many keys are paid for at a time, which is all that a live call may have to wait behind.
const payBatch = 256

// takeOut removes the debt of a key for the caller to pay. The caller holds all.mu.
func (all *debts) takeOut(id engine.ID, paid chan struct{}) *debt {
	if all.paying == nil {
		all.paying = map[engine.ID]chan struct{}{}
	}
	all.paying[id] = paid
	return all.remove(id)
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
	return awaitAll(ctx, pending)
}

// awaitAll waits until all of pending are closed, or ctx ends.
func awaitAll(ctx context.Context, pending []chan struct{}) error {
	for _, done := range pending {
		select {
		case <-done:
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
	var charges, refunds []*call
	var failed error
	for _, d := range batch {
		c, err := s.chargeFor(d)
		if failed = cmp.Or(failed, err); c.steps[0].Cost > 0 || len(c.steps) > 1 {
			charges = append(charges, c)
		}
	}
	failed = cmp.Or(s.runAll(context.Background(), charges), failed)
	s.sendPenalties(batch)
	for _, d := range batch {
		for _, r := range d.refunds {
			if c := s.refundFor(d, r, failed != nil); c != nil {
				refunds = append(refunds, c)
			}
		}
	}
	for calls := range slices.Chunk(refunds, payBatch) {
		_ = s.runAll(context.Background(), calls)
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

// writeBack returns a call that tells the store of a step on the key of d.
func (d *debt) writeBack(op engine.Op, step engine.Step, busyUntil int64) *call {
	c := &call{op: op, story: new(story), background: true}
	step.Hash = d.hash
	c.add(step, storedKey{name: d.key.name, formerly: d.key.formerly, busyUntil: busyUntil})
	return c
}

// chargeFor returns the call that charges for d. Use that is still in doubt is recorded again, and gives an error.
func (s *Server) chargeFor(d *debt) (_ *call, failed error) {
	now := s.storeTime()
	c := d.writeBack(engine.Charge, chargeAt(d.limit, d.tokens, now), d.used.from)
	c.addUse(&d.used, now)
	for _, u := range d.doubts {
		switch fate, err := s.link.Resolve(context.Background(), u.doubt); {
		case err != nil:
			failed = err
			again := d.writeBack(engine.Charge, chargeAt(d.limit, 0, now), u.from)
			again.addUse(&u.use, now)
			s.recordDebts(again, u.doubt)
		case fate == link.Void:
			c.addUse(&u.use, now)
		case fate == link.Unknown:
			s.debts.leftOutAt.Store(max(s.debts.leftOutAt.Load(), u.at))
		}
	}
	return c, failed
}

// addUse adds what u still owes to a write-back. Each lot of a sliding window is a step of its own.
func (c *call) addUse(u *use, now rule.Time) {
	if u.limit == nil || u.limit.Kind != rule.Sliding {
		c.steps[0].Cost += u.owed(now)
		return
	}
	level := u.level(now)
	for _, lot := range level.AppendLots(nil) {
		c.add(engine.Step{Limit: c.steps[0].Limit, Hash: c.steps[0].Hash, Cost: lot.Tokens, Receipt: rule.Receipt{Until: lot.Until}}, c.keys[0])
	}
}

// refundFor returns the call that makes a refund of d, or nil if none is due now. A refund
// must not come before its charge, so with postpone it is recorded again.
func (s *Server) refundFor(d *debt, r refund, postpone bool) *call {
	c := d.writeBack(engine.Refund, engine.Step{Limit: r.limit, Cost: r.tokens, Receipt: r.receipt, Origin: r.origin}, 0)
	fate := link.Void
	if r.doubt != nil && !postpone {
		var err error
		fate, err = s.link.Resolve(context.Background(), r.doubt)
		postpone = err != nil
	}
	if postpone {
		s.recordDebts(c, r.doubt)
	}
	if postpone || fate != link.Void || s.debts.wasLeftOut(r.origin, r.receipt) {
		return nil
	}
	return c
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
