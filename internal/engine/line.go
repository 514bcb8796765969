package engine

import (
	"container/list"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// never is a time that does not come. Times in lines and places are on the scale of
// [rule.Time.Timer], by this server's clock.
const never = math.MaxInt64

// lines are the calls that this server holds, by key. A line exists only while a
// call waits in it.
type lines struct {
	mu    sync.Mutex // guards byKey, and every line and place
	byKey map[ID]*line

	// These let other calls skip the lock.
	open   atomic.Int32 // len(byKey)
	queued atomic.Int32 // the places in all queues
}

// A line is the held calls of one key, in order of arrival.
//
// A held call reserves its tokens by putting the key in debt, and is promised the turn
// at which that debt is paid. So later calls cannot take its tokens. When tokens come
// back early, as when a call ahead is cancelled, the line works out earlier turns from base.
type line struct {
	all   *lines
	id    ID
	limit *Limit // the latest that the line knows of for its key

	// asked is the limit of the last call to arrive. What is in force follows from that, as a
	// draw may bring its own.
	asked *Limit

	reserved list.List  // of *place
	base     rule.Level // the key as it would be without the reserved places
	baseAt   int64      // when base is as of
	tokens   int64      // what the key has been charged for the reserved places
	costs    int64      // the sum of their costs
	uneven   int        // how many of them are uneven; see [Step.unevenness]
	moved    bool       // tokens have come back, so a turn may come before it was promised

	// Calls that may not reserve yet wait here. Those that shed have a queue of their own,
	// so that they hold no other call up.
	ordinary, shedding queue
}

// A place is a step of a held call.
type waiter struct {
	step    Step
	levelAt int64         // when step.Level is as of
	turn    int64         // when the step passes; while it is queued, the latest that it may
	wake    chan struct{} // of the call

	line   *line         // nil unless the place is in a line
	entry  *list.Element // in line.reserved or in a queue
	tokens int64         // its part of the queue's tokens

	asking    bool  // a call is asking the store to reserve for this place
	abandoned bool  // its own call has ended meanwhile
	err       error // why the store gave no answer
}

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// takeFrom takes the place's tokens from level. It returns when they are there, and how
// many the key is charged. The wait is never if the place does not fit the level's limit.
func (w *waiter) takeFrom(level *rule.Level) (wait, taken int64) {
	s := &w.step
	if s.Cost+s.Keep > level.Limit().Burst {
		return never, level.Take(s.Cost, 0)
	}
	wait = level.Wait(s.Cost + s.Keep)
	return wait, level.Take(s.Cost, wait)
}

// unevenness is 1 if s may be charged more than its cost, and otherwise 0. That happens
// when it waits for a later fixed window while the current one still has tokens, which it
// then uses up; see [rule.Level.Take].
func (s *Step) unevenness() int {
	if s.Limit.Window && (s.Cost+s.Keep > 1 || s.Limit.Burst < s.Limit.N) {
		return 1
	}
	return 0
}

func front(waiters *list.List) *waiter {
	if e := waiters.Front(); e != nil {
		return e.Value.(*waiter)
	}
	return nil
}

// each yields places in order. The loop may remove the one that it is given.
func each(waiters *list.List) func(yield func(*waiter) bool) {
	return func(yield func(*waiter) bool) {
		for e := waiters.Front(); e != nil; {
			w := e.Value.(*waiter)
			if e = e.Next(); !yield(w) {
				return
			}
		}
	}
}

// join puts p, whose step must wait, at the end of the line for its key.
func (all *lines) join(w *waiter) {
	id := w.step.ID()
	if ln := all.byKey[id]; ln != nil {
		ln.serve(w.levelAt) // which may close it
	}
	ln := all.byKey[id]
	if ln == nil {
		if all.byKey == nil {
			all.byKey = map[ID]*line{}
		}
		ln = &line{all: all, id: id, limit: w.step.Limit, asked: w.step.Limit}
		all.byKey[id] = ln
		all.open.Add(1)
	}
	if w.step.Outcome == Charged {
		ln.reserve(w)
	} else {
		ln.enqueue(w)
	}
	ln.closeIfEmpty()
}

// reserve adds p, whose tokens the key has been charged, to the reserved places.
func (ln *line) reserve(w *waiter) {
	ln.tokens, ln.costs, ln.uneven = ln.tokens+w.step.Taken, ln.costs+w.step.Cost, ln.uneven+w.step.unevenness()
	w.line, w.turn, w.entry = ln, w.levelAt+w.step.Wait, ln.reserved.PushBack(w)

	found := w.step.Level
	found.Refund(ln.tokens, rule.Unconditional)
	if found.Change(&ln.limit.Rate); ln.reserved.Len() == 1 {
		ln.base, ln.baseAt = found, w.levelAt
		return
	}
	// The level that p found shows what else has used the key since base was set. Calls can
	// join in another order than they were decided in, so it counts only if it shows more use.
	ln.advance(w.levelAt)
	if found.Advance(ln.baseAt - w.levelAt); found.UsesMoreThan(&ln.base) {
		ln.base = found
	}
}

func (ln *line) advance(now int64) {
	if now > ln.baseAt {
		ln.base.Advance(now - ln.baseAt)
		ln.baseAt = now
	}
}

// turnOf returns the turn of p, the first reserved place.
func (ln *line) turnOf(w *waiter) int64 {
	if !ln.moved {
		return w.turn
	}
	level := ln.base
	wait, _ := w.takeFrom(&level)
	return ln.baseAt + min(wait, w.turn-ln.baseAt)
}

// serve lets the places at the front pass if their turn has come.
func (ln *line) serve(now int64) {
	for w := front(&ln.reserved); w != nil && ln.turnOf(w) <= now; w = front(&ln.reserved) {
		ln.pass(w)
	}
}

// pass moves the tokens of p, whose turn has come, from the line to base.
func (ln *line) pass(w *waiter) {
	wait, taken := w.takeFrom(&ln.base)
	ln.tokens -= taken
	ln.dropReserved(w)
	if w.step.Wait = 0; ln.moved && wait <= w.turn-ln.baseAt {
		w.turn, w.step.Limit, w.step.Level, w.levelAt = ln.baseAt+wait, ln.limit, ln.base, ln.baseAt
		w.nudge()
	}
	if ln.reserved.Len() == 0 {
		ln.tokens, ln.moved = 0, false
	}
	ln.closeIfEmpty()
}

func (ln *line) dropReserved(w *waiter) {
	ln.reserved.Remove(w.entry)
	ln.costs, ln.uneven, w.line = ln.costs-w.step.Cost, ln.uneven-w.step.unevenness(), nil
	if next := front(&ln.reserved); next != nil && ln.moved {
		next.nudge() // only the first place watches for an earlier turn
	}
}

func (ln *line) closeIfEmpty() {
	if all := ln.all; ln.reserved.Len()+ln.ordinary.waiters.Len()+ln.shedding.waiters.Len() == 0 && all.byKey[ln.id] == ln {
		delete(all.byKey, ln.id)
		if all.open.Add(-1) == 0 {
			all.byKey = nil // a map does not shrink
		}
	}
}

// leave takes p out of its line before its turn, and appends what is then due to the key.
func (w *waiter) leave(now int64, due []settlement) []settlement {
	ln := w.line
	var surplus int64
	if w.step.Outcome == Queued {
		if ln.dropQueued(w); w.step.InFlight() { // a shared store may have it down as waiting
			surplus = w.step.Cost
		}
	} else {
		ln.dropReserved(w)
		ln.advance(now)
		surplus = ln.moveUp(now)
	}
	ln.closeIfEmpty()
	owed := ln.settlement(&w.step, surplus)
	owed.step.Origin = w.step.Origin // what was reserved in an outage goes back to where it was counted

	// Beyond its cost, an uneven call has used up tokens in order to wait for a later window.
	// Those may belong to the current window, so their receipt ends with it.
	if skipped := owed; ln.limit.Window && surplus > w.step.Cost {
		skipped.step.Cost, skipped.step.Receipt = surplus-w.step.Cost, ln.base.UntilWindowEnds()
		owed.step.Cost, due = w.step.Cost, append(due, skipped)
	}
	return append(due, owed)
}

// moveUp lets the reserved places use the tokens that have come back. It returns how many
// more tokens the key has been charged than they now need. That is negative if an uneven
// place still waits for the same window, because it then uses up those tokens too.
func (ln *line) moveUp(now int64) (surplus int64) {
	need := ln.costs
	if ln.uneven > 0 || ln.limit.Window && ln.reserved.Len() > 0 && front(&ln.reserved).step.Limit != ln.limit {
		level := ln.base
		need = 0
		for w := range each(&ln.reserved) {
			_, taken := w.takeFrom(&level)
			need += taken
		}
	}
	surplus, ln.tokens = ln.tokens-need, need
	if w := front(&ln.reserved); w != nil {
		ln.moved = true
		w.nudge()
	}
	ln.serve(now)
	return surplus
}

// follow puts the line of p under the limit that is now in force for its key. If that
// is a change, it appends a settlement to due, which changes the key's limit as well.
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

// release lets every place pass now, because nothing limits their key any longer.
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
