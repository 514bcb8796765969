package engine

import (
	"cmp"
	"container/list"
	"context"
	"math"
	"time"

	"github.com/ratelimit/ratelimit/internal/rule"
)

const (
	// maxBatch is the most waiters that one question asks for, besides the first.
	maxBatch = 256

	// askAgain is the longest pause before a queue asks again, if its turn is within the horizon
	// and it still could not reserve.
	askAgain = int64(250 * time.Millisecond)

	// A shared store cannot tell when a place will come free, so a queue for places polls it. The
	// pause starts at firstPoll, and doubles up to maxDoublings times.
	firstPoll, maxDoublings = int64(2 * time.Millisecond), 5
)

// A queue holds the waiters of a line that have no reservation yet, because their turn is too far
// ahead; see [Step.Horizon]. When the turn comes near, the first waiter asks the store to reserve.
type queue struct {
	waiters list.List // of *waiter
	tokens  int64     // the sum of what they will take
	uneven  int       // how many of them are uneven; see [Step.unevenness]

	askAt  int64 // when the first waiter should ask the store
	asking bool  // the first waiter is asking now
	batch  int   // how many of the waiters behind it to ask for too
	polls  int   // how many times it has asked for a place
}

func (ln *line) queues() [2]*queue { return [...]*queue{&ln.ordinary, &ln.shedding} }

func (ln *line) queueOf(s *Step) *queue {
	if s.Keep > 0 {
		return &ln.shedding
	}
	return &ln.ordinary
}

// aheadOf returns the tokens that queued calls will take before a new step s.
func (ln *line) aheadOf(s *Step) int64 {
	if s.Keep > 0 {
		return ln.ordinary.tokens + ln.shedding.tokens
	}
	return ln.ordinary.tokens
}

// noteQueued sets the Ahead of each step to the tokens that are queued before it.
func (all *lines) noteQueued(steps []Step) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := range steps {
		if ln := all.byKey[steps[i].ID()]; ln != nil {
			steps[i].Ahead = ln.aheadOf(&steps[i])
		}
	}
}

// enqueue puts w at the end of its queue. It refuses w instead if, since w was decided, the queue
// has grown too long for its hold.
func (ln *line) enqueue(w *waiter) {
	s, q := &w.step, ln.queueOf(&w.step)
	if s.Ahead = max(s.Ahead, ln.aheadOf(s)); !s.check() {
		s.Outcome = Refused
		return
	}
	switch {
	case q.waiters.Len() > 0:
	case s.Limit.Refills():
		q.askAt = w.levelAt + s.Wait - s.Horizon()
	default: // ask at once: a refund since the decision would have found no line to wake
		q.askAt = w.levelAt
	}
	w.line, w.turn, w.tokens, w.entry = ln, w.levelAt+s.Hold, s.willTake(), q.waiters.PushBack(w)
	q.tokens, q.uneven = q.tokens+w.tokens, q.uneven+s.unevenness()
	ln.all.queued.Add(1)
}

func (ln *line) dropQueued(w *waiter) {
	q := ln.queueOf(&w.step)
	first := w.entry == q.waiters.Front()
	q.waiters.Remove(w.entry)
	q.tokens, q.uneven, w.line = q.tokens-w.tokens, q.uneven-w.step.unevenness(), nil
	ln.all.queued.Add(-1)
	if first {
		q.polls = 0
		q.askNow()
	}
}

// askNow has the first call of q ask the store again at once.
func (q *queue) askNow() {
	if w := front(&q.waiters); w != nil {
		q.askAt = math.MinInt64
		w.nudge()
	}
}

// AskAgain has the first call of every queue ask again now, as when a store is back from an outage.
func (e *Engine) AskAgain() {
	e.lines.mu.Lock()
	defer e.lines.mu.Unlock()
	for _, ln := range e.lines.byKey {
		for _, q := range ln.queues() {
			q.askNow()
		}
	}
}

// recount works out again how many tokens each waiter will take from a key at the given level.
func (q *queue) recount(level rule.Level) {
	if q.uneven == 0 {
		return // each takes just its cost
	}
	q.tokens = 0
	for w := range each(&q.waiters) {
		_, w.tokens = w.takeFrom(&level)
		q.tokens += w.tokens
	}
}

// leads reports whether the queued waiter w is the one that should ask the store for its queue.
func (w *waiter) leads() bool {
	q := w.line.queueOf(&w.step)
	return w == front(&q.waiters) && !q.asking
}

// askAt returns when the queued waiter w should next ask the store for its tokens.
func (w *waiter) askAt() int64 {
	switch {
	case w.asking:
		return never
	case w.leads():
		return min(w.line.queueOf(&w.step).askAt, w.turn)
	}
	return w.turn // its hold ends then, and it needs an answer
}

// A question is one request to the store to reserve tokens for some waiters of a queue, in order.
type question struct {
	line    *line
	queue   *queue
	leads   bool // the waiters are at the front of the queue
	waiters []*waiter
	steps   []Step
}

func (q *question) add(w *waiter, now int64) {
	s := w.step.Request()
	s.Waited = true
	s.Limit, s.Hold, s.Ahead = q.line.limit, max(w.turn-now, 0), q.line.aheadOf(&s)-w.tokens
	if q.leads {
		s.Ahead = q.line.aheadOf(&s) - q.queue.tokens
	}
	w.asking, q.waiters, q.steps = true, append(q.waiters, w), append(q.steps, s)
}

// nextQuestion returns what a call with these waiters should now ask the store, or nil. The first
// waiter of a queue also asks for some of those behind it. Otherwise a long queue would move by
// only one call for each round trip.
func nextQuestion(waiters []waiter, now int64) *question {
	for i := range waiters {
		w := &waiters[i]
		if w.line == nil || w.step.Outcome != Queued || w.askAt() > now {
			continue
		}
		q := &question{line: w.line, queue: w.line.queueOf(&w.step), leads: w.leads()}
		if q.add(w, now); q.leads {
			q.queue.asking, q.queue.askAt = true, never
			for e := w.entry.Next(); e != nil && len(q.waiters) <= q.queue.batch && !e.Value.(*waiter).asking; e = e.Next() {
				q.add(e.Value.(*waiter), now)
			}
		}
		return q
	}
	return nil
}

// ask sends q to the store. Each of its waiters then has a reservation, stays in the queue, or is
// refused because other servers have taken the tokens that it waited for.
func (e *Engine) ask(ctx context.Context, q *question) {
	var err error
	if e.Store == nil {
		e.InMemory(Each, q.steps, e.Clock.Now())
	} else {
		err = e.inStore(ctx, Each, q.steps)
	}

	e.lines.mu.Lock()
	now, reserved := e.now(), 0
	stale := q.queue.askAt != never // tokens have come back since q was sent
	var stays *Step                 // the first step that is still queued
	var due []settlement
	for i, w := range q.waiters {
		s := &q.steps[i]
		w.asking = false
		w.nudge()
		if err == nil && s.Outcome == Queued && !w.abandoned {
			stays = cmp.Or(stays, s)
			continue
		}
		q.line.dropQueued(w)
		w.step, w.err, w.levelAt, w.turn = *s, err, now, now
		if w.step.Waited = true; err == nil && s.Outcome == Charged {
			if reserved++; s.Limit.Refills() {
				e.lines.join(w)
			}
		}
		switch stale = stale || w.abandoned; {
		case !w.abandoned:
		case w.line != nil:
			due = w.leave(now, due)
		case err == nil && (s.Outcome == Charged || s.InFlight()):
			undo := s.Undo()
			undo.Cost = s.Cost
			due = append(due, settlement{line: q.line, step: undo, surplus: s.Cost})
		}
	}
	if q.leads {
		q.queue.asking, q.queue.batch = false, min(2*reserved+1, maxBatch)
		if q.queue.askNow(); stays != nil && !stale {
			if q.queue.askAt = now + stays.Wait - stays.Horizon(); q.queue.askAt <= now {
				q.queue.askAt = now + min(stays.Wait, askAgain)
			}
			if stays.InFlight() && e.Store != nil {
				q.queue.askAt, q.queue.polls = now+firstPoll<<min(q.queue.polls, maxDoublings), q.queue.polls+1
			}
			q.queue.recount(stays.behindQueue())
		}
	}
	q.line.closeIfEmpty()
	e.lines.mu.Unlock()
	e.settle(ctx, due)
}
