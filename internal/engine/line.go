package engine

import (
	"container/list"
	"math"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// never is a time that does not come. All times in lines and waiters are by this server's clock, as
// [rule.Time.Timer] gives them.
const never = math.MaxInt64

// lines holds the line of each key. A line exists only while a call waits in it.
type lines struct {
	mu    sync.Mutex // guards byKey, and every line and waiter
	byKey map[ID]*line

	// Calls read these counts to skip the lock when nothing is waiting.
	open   atomic.Int32 // len(byKey)
	queued atomic.Int32 // the waiters in all queues
}

// A line is the waiters for one key, in order of arrival.
//
// A waiter reserves its tokens by putting the key in debt, so that later calls cannot take them. It
// is promised the turn at which the refill will have paid that debt. When tokens come back early,
// as when a call ahead is cancelled, the line works out earlier turns from base.
type line struct {
	all   *lines
	id    ID
	limit *Limit // the key's limit, as far as the line knows

	// asked is the limit of the last call to arrive. The line finds the limit in force by asking
	// its Owner, because a draw may bring its own limit.
	asked *Limit

	reserved list.List  // of *waiter: those that have a reservation
	base     rule.Level // the key's level without those reservations
	baseAt   int64      // the time of base
	tokens   int64      // what the key has been charged for the reservations
	costs    int64      // the sum of their costs
	uneven   int        // how many of them are uneven; see [Step.unevenness]
	moved    bool       // tokens have come back, so a turn may come before it was promised

	// Waiters that may not reserve yet are in one of these queues. Those that can be shed have
	// their own, so that they do not hold up the others.
	ordinary, shedding queue
}

// join puts w, whose step must wait, at the end of the line for its key.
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

// reserve adds w, for which the key has already been charged, to the waiters with a reservation.
func (ln *line) reserve(w *waiter) {
	ln.tokens, ln.costs, ln.uneven = ln.tokens+w.step.Taken, ln.costs+w.step.Cost, ln.uneven+w.step.unevenness()
	w.line, w.turn, w.entry = ln, w.levelAt+w.step.Wait, ln.reserved.PushBack(w)

	found := w.step.Level
	found.Refund(ln.tokens, rule.Unconditional)
	if found.Change(&ln.limit.Rate); ln.reserved.Len() == 1 {
		ln.base, ln.baseAt = found, w.levelAt
		return
	}
	// The level that w found shows what other calls have taken since base was set. But calls may
	// join in a different order than they were decided in, so that level can be older than base. It
	// replaces base only if it shows more tokens in use.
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

// turnOf returns the turn of w, which must be the first waiter with a reservation.
func (ln *line) turnOf(w *waiter) int64 {
	if !ln.moved {
		return w.turn
	}
	level := ln.base
	wait, _ := w.takeFrom(&level)
	return ln.baseAt + min(wait, w.turn-ln.baseAt)
}

// serve lets the waiters at the front pass if their turn has come.
func (ln *line) serve(now int64) {
	for w := front(&ln.reserved); w != nil && ln.turnOf(w) <= now; w = front(&ln.reserved) {
		ln.pass(w)
	}
}

// pass takes w, whose turn has come, out of the line. Its tokens then count as used in base.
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
		next.nudge() // only the first waiter watches for an earlier turn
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

// leave takes w out of its line before its turn. It appends to due the settlements that give its
// reservation back.
func (w *waiter) leave(now int64, due []settlement) []settlement {
	ln := w.line
	var surplus int64
	if w.step.Outcome == Queued {
		if ln.dropQueued(w); w.step.InFlight() { // a shared store may list it as waiting
			surplus = w.step.Cost
		}
	} else {
		ln.dropReserved(w)
		ln.advance(now)
		surplus = ln.moveUp(now)
	}
	ln.closeIfEmpty()
	owed := ln.settlement(&w.step, surplus)
	owed.step.Origin = w.step.Origin // a reservation made in an outage is refunded where it was counted

	// An uneven step has also used up the tokens that it skipped to wait for a later window. Those
	// may belong to the current window, so they get a refund of their own that expires with it.
	if skipped := owed; ln.limit.Window && surplus > w.step.Cost {
		skipped.step.Cost, skipped.step.Receipt = surplus-w.step.Cost, ln.base.UntilWindowEnds()
		owed.step.Cost, due = w.step.Cost, append(due, skipped)
	}
	return append(due, owed)
}

// moveUp lets the waiters with a reservation use tokens that have come back early. It returns the
// surplus: how many more tokens the key has been charged than those waiters now need. The surplus
// is negative if an uneven waiter still waits for the same window, because it then uses up the
// returned tokens too.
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
