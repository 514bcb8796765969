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

// backgroundBatch is how many keys are written back or renewed at a time. It bounds the work that a
// live call may have to wait behind.
const backgroundBatch = 256

// takeOut removes the write-back of a key for the caller to send. Calls for that key wait until
// answered is closed. The caller holds all.mu.
func (all *writeBacks) takeOut(id engine.ID, answered chan struct{}) *writeBack {
	if all.sending == nil {
		all.sending = map[engine.ID]chan struct{}{}
	}
	all.sending[id] = answered
	return all.remove(id)
}

// sendWriteBacksOf sends the write-backs of the keys of c and waits for them, so that the store
// decides c knowing all that this server has used.
func (s *Server) sendWriteBacksOf(ctx context.Context, c *call) error {
	all := &s.writeBacks
	if all.count.Load() == 0 {
		return nil
	}
	up := make([]bool, len(c.steps))
	for i := range up {
		up[i] = !s.link.IsDown(c.storeKeys[i].name)
	}
	var mine []*writeBack
	var pending []chan struct{}
	answered := make(chan struct{})
	all.mu.Lock()
	for i := range c.steps {
		switch id := c.steps[i].ID(); {
		case !up[i]:
		case all.sending[id] != nil:
			pending = append(pending, all.sending[id])
		case all.byKey[id] != nil:
			mine, pending = append(mine, all.takeOut(id, answered)), append(pending, answered)
		}
	}
	all.mu.Unlock()
	if mine != nil {
		go s.sendTakenOut(mine, answered)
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

// sendWriteBacks sends the write-backs of all the keys whose nodes are up.
func (s *Server) sendWriteBacks() {
	all := &s.writeBacks
	all.mu.Lock()
	if all.again = true; all.flushing {
		all.mu.Unlock()
		return
	}
	all.flushing = true
	for all.again {
		all.again = false
		ids := slices.Collect(maps.Keys(all.byKey))
		for batch := range slices.Chunk(ids, backgroundBatch) {
			s.sendBatch(batch)
		}
	}
	if all.flushing = false; len(all.byKey) == 0 {
		all.byKey = nil // a map does not shrink
	}
	all.mu.Unlock()
}

// sendBatch sends those write-backs of ids that can be sent now. The caller holds s.writeBacks.mu,
// which is released while they are under way.
func (s *Server) sendBatch(ids []engine.ID) {
	all := &s.writeBacks
	var batch []*writeBack
	answered := make(chan struct{})
	for _, id := range ids {
		if w := all.byKey[id]; w != nil && all.sending[id] == nil && !s.link.IsDown(w.key.name) {
			batch = append(batch, all.takeOut(id, answered))
		}
	}
	if batch != nil {
		all.mu.Unlock()
		s.sendTakenOut(batch, answered)
		all.mu.Lock()
	}
}

// sendTakenOut sends write-backs that takeOut has returned: first the charges, then the penalties,
// and last the refunds. It records again whatever the store does not get, and closes answered.
func (s *Server) sendTakenOut(batch []*writeBack, answered chan struct{}) {
	var charges, refunds []*call
	var failed error
	for _, w := range batch {
		c, err := s.chargeFor(w)
		if failed = cmp.Or(failed, err); c.steps[0].Cost > 0 || len(c.steps) > 1 {
			charges = append(charges, c)
		}
	}
	failed = cmp.Or(s.runAll(context.Background(), charges), failed)
	s.sendPenalties(batch)
	for _, w := range batch {
		for _, r := range w.refunds {
			if c := s.refundFor(w, r, failed != nil); c != nil {
				refunds = append(refunds, c)
			}
		}
	}
	for calls := range slices.Chunk(refunds, backgroundBatch) {
		_ = s.runAll(context.Background(), calls)
	}

	all := &s.writeBacks
	all.mu.Lock()
	for _, w := range batch {
		delete(all.sending, engine.ID{Bucket: w.limit.Bucket, Hash: w.hash})
	}
	all.recount()
	more := len(all.byKey) > 0 && s.link.Outage() == nil
	all.mu.Unlock()
	if close(answered); more {
		s.sendWriteBacksIn(refusalLife)
	}
}

// newCall returns a background call of one step on the key of w.
func (w *writeBack) newCall(op engine.Op, step engine.Step, busyUntil int64) *call {
	c := &call{op: op, trace: new(trace), background: true}
	step.Hash = w.hash
	c.add(step, storeKey{name: w.key.name, formerly: w.key.formerly, busyUntil: busyUntil})
	return c
}

// chargeFor returns the call that charges the store for w. It first asks the store about each
// doubtful use, and includes those that the store never got. If the store does not answer, that use
// is recorded again and chargeFor also returns the error.
func (s *Server) chargeFor(w *writeBack) (_ *call, failed error) {
	now := s.storeTime()
	c := w.newCall(engine.Charge, chargeAt(w.limit, w.tokens, now), w.used.from)
	c.addUse(&w.used, now)
	for _, u := range w.doubts {
		switch fate, err := s.link.Resolve(context.Background(), u.doubt); {
		case err != nil:
			failed = err
			again := w.newCall(engine.Charge, chargeAt(w.limit, 0, now), u.from)
			again.addUse(&u.use, now)
			s.recordWriteBacks(again, u.doubt)
		case fate == link.Void:
			c.addUse(&u.use, now)
		case fate == link.Unknown:
			s.writeBacks.leftOutAt.Store(max(s.writeBacks.leftOutAt.Load(), u.at))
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
		c.add(engine.Step{Limit: c.steps[0].Limit, Hash: c.steps[0].Hash, Cost: lot.Tokens, Receipt: rule.Receipt{Until: lot.Until}}, c.storeKeys[0])
	}
}

// refundFor returns the call that sends the refund r of w, or nil if it is not to be sent now. A
// refund must not arrive before its charge, so if postpone is set it is recorded again instead.
func (s *Server) refundFor(w *writeBack, r refund, postpone bool) *call {
	c := w.newCall(engine.Refund, engine.Step{Limit: r.limit, Cost: r.tokens, Receipt: r.receipt, Origin: r.origin}, 0)
	fate := link.Void
	if r.doubt != nil && !postpone {
		var err error
		fate, err = s.link.Resolve(context.Background(), r.doubt)
		postpone = err != nil
	}
	if postpone {
		s.recordWriteBacks(c, r.doubt)
	}
	if postpone || fate != link.Void || s.writeBacks.wasLeftOut(r.origin, r.receipt) {
		return nil
	}
	return c
}

// sendWriteBacksIn calls sendWriteBacks after delay, unless a timer for that is already running.
func (s *Server) sendWriteBacksIn(delay time.Duration) {
	if s.writeBacks.planned.CompareAndSwap(false, true) {
		time.AfterFunc(delay, func() {
			s.writeBacks.planned.Store(false)
			s.sendWriteBacks()
		})
	}
}
