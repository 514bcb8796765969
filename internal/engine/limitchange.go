package engine

import "container/list"

// This file is what happens to a line when the limit of its key changes while calls are held.

// LimitsChanged tells the calls that are held for keys of b that their limit may have changed.
func (e *Engine) LimitsChanged(b *Bucket) {
	e.lines.mu.Lock()
	defer e.lines.mu.Unlock()
	for id, ln := range e.lines.byKey {
		for _, waiters := range [...]*list.List{&ln.reserved, &ln.ordinary.waiters, &ln.shedding.waiters} {
			if w := front(waiters); w != nil && id.Bucket == b {
				w.nudge()
			}
		}
	}
}

// followLimits puts the line of each waiter under the limit that is now in force.
func followLimits(waiters []waiter, now int64) (due []settlement) {
	for i := range waiters {
		if w := &waiters[i]; w.line != nil {
			due = w.followLimit(now, due)
		}
	}
	return due
}

// followLimit puts the line of w under the limit that is now in force for its key. If the limit has
// changed, it appends a settlement to due that puts the stored key under the new limit too.
func (w *waiter) followLimit(now int64, due []settlement) []settlement {
	ln := w.line
	limit := ln.asked.Owner.InForce(w.step.Key, w.step.Joined)
	switch limit {
	case ln.limit:
		return due
	case nil:
		ln.passAll(now)
		return due
	}
	ln.serve(now)
	var surplus int64
	if ln.limit = limit; ln.reserved.Len() > 0 {
		ln.advance(now)
		ln.base.Change(&limit.Rate)
		surplus = ln.moveUp(now)
	}
	change := ln.settlement(&w.step, surplus)
	change.newLimit = true
	return append(due, change)
}

// passAll lets every waiter pass now, because their key has become unlimited.
func (ln *line) passAll(now int64) {
	for w := range each(&ln.reserved) {
		w.turn = min(w.turn, now)
		ln.pass(w)
		w.nudge()
	}
	for _, q := range ln.queues() {
		for w := range each(&q.waiters) {
			if !w.asking {
				ln.dropQueued(w)
				w.step.Outcome, w.turn = Read, now
				w.nudge()
			}
		}
	}
	ln.closeIfEmpty()
}
