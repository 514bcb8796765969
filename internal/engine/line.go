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
	all *lines
	id  ID

	reserved list.List  // of *place
	base     rule.Level // the key as it would be without the reserved places
	baseAt   int64      // when base is as of
	tokens   int64      // what the key has been charged for the reserved places
	costs    int64      // the sum of their costs
	uneven   int        // how many of them may take more than their cost; see [rule.Level.Take]
	moved    bool       // tokens have come back, so a turn may come before it was promised
	wiped    bool       // the key has been reset since, so the reserved places have nothing to give back

	// In a shared store, calls whose turn lies beyond the Horizon have reserved nothing yet.
	queue        list.List // of *place
	ahead        int64     // the tokens that the queue will take
	unevenQueued int       // as uneven, for the queue
	tryAt        int64     // when its first call should ask the store again
	trying       bool      // that call is asking now
	batch        int       // how many of those behind it to ask for too
}

// A place is a step of a held call.
type place struct {
	step    Step
	levelAt int64         // when step.Level is as of
	turn    int64         // when the step passes; while it is queued, the latest that it may
	wake    chan struct{} // of the call

	line  *line         // nil unless the place is in a line
	entry *list.Element // in line.reserved or line.queue
	share int64         // its part of line.ahead

	asking    bool  // a call is asking the store to reserve for this place
	abandoned bool  // its own call has ended meanwhile
	err       error // why the store gave no answer
}

func (p *place) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// takeFrom takes the place's tokens from level. It returns when they are there and
// how many that takes. The wait is never if the level is under another limit.
func (p *place) takeFrom(level *rule.Level) (wait, taken int64) {
	s := &p.step
	if level.Limit() != &s.Limit.Rate {
		return never, level.Take(s.Cost, 0)
	}
	wait = level.Wait(s.Cost + s.Keep)
	return wait, level.Take(s.Cost, wait)
}

// unevenness is 1 if p may pass over the end of a fixed window, and otherwise 0.
func (p *place) unevenness() int {
	if s := &p.step; s.Limit.Window && (s.Cost+s.Keep > 1 || s.Limit.Burst < s.Limit.N) {
		return 1
	}
	return 0
}

func front(places *list.List) *place {
	if e := places.Front(); e != nil {
		return e.Value.(*place)
	}
	return nil
}

// join puts p, whose step must wait, at the end of the line for its key.
func (all *lines) join(p *place) {
	id := p.step.ID()
	if ln := all.byKey[id]; ln != nil {
		ln.serve(p.levelAt) // which may close it
	}
	ln := all.byKey[id]
	if ln == nil {
		if all.byKey == nil {
			all.byKey = map[ID]*line{}
		}
		ln = &line{all: all, id: id}
		all.byKey[id] = ln
		all.open.Add(1)
	}
	if p.line = ln; p.step.Outcome == Charged {
		ln.reserve(p)
	} else {
		ln.enqueue(p)
	}
}

// reserve adds p, whose tokens the key has been charged, to the reserved places.
func (ln *line) reserve(p *place) {
	ln.tokens, ln.costs, ln.uneven = ln.tokens+p.step.Taken, ln.costs+p.step.Cost, ln.uneven+p.unevenness()
	p.turn, p.entry = p.levelAt+p.step.Wait, ln.reserved.PushBack(p)

	// The level that p found shows what else has used the key since base was set. Calls
	// may join in another order than they were decided in, so base only ever gets emptier.
	found := p.step.Level
	found.Refund(ln.tokens, rule.Unconditional)
	if ln.reserved.Len() == 1 {
		ln.base, ln.baseAt = found, p.levelAt
		return
	}
	ln.advance(p.levelAt)
	if found.Advance(ln.baseAt - p.levelAt); found.Limit() != ln.base.Limit() || found.UsesMoreThan(&ln.base) {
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
func (ln *line) turnOf(p *place) int64 {
	if !ln.moved {
		return p.turn
	}
	level := ln.base
	wait, _ := p.takeFrom(&level)
	return ln.baseAt + min(wait, p.turn-ln.baseAt)
}

// serve lets the places at the front pass if their turn has come.
func (ln *line) serve(now int64) {
	for p := front(&ln.reserved); p != nil && ln.turnOf(p) <= now; p = front(&ln.reserved) {
		ln.pass(p)
	}
}

// pass moves the tokens of p, whose turn has come, from the line to base.
func (ln *line) pass(p *place) {
	wait, taken := p.takeFrom(&ln.base)
	if ln.moved && wait <= p.turn-ln.baseAt {
		p.turn, p.step.Level, p.levelAt = ln.baseAt+wait, ln.base, ln.baseAt
		p.nudge()
	}
	ln.tokens -= taken
	p.step.Wait = 0
	ln.dropReserved(p)
	if ln.reserved.Len() == 0 {
		ln.tokens, ln.moved = 0, false
	}
	ln.closeIfEmpty()
}

func (ln *line) dropReserved(p *place) {
	ln.reserved.Remove(p.entry)
	ln.costs, ln.uneven, p.line = ln.costs-p.step.Cost, ln.uneven-p.unevenness(), nil
	if next := front(&ln.reserved); next != nil && ln.moved {
		next.nudge() // only the first place watches for an earlier turn
	}
}

func (ln *line) closeIfEmpty() {
	if all := ln.all; ln.reserved.Len()+ln.queue.Len() == 0 && all.byKey[ln.id] == ln {
		delete(all.byKey, ln.id)
		if all.open.Add(-1) == 0 {
			all.byKey = nil // a map does not shrink
		}
	}
}

// leave takes p out of its line before its turn, and returns what is then due to the key.
func (p *place) leave(now int64) settlement {
	ln := p.line
	due := settlement{step: p.step, line: ln}
	if p.step.Outcome == Queued {
		ln.dropQueued(p)
	} else if ln.dropReserved(p); !ln.wiped {
		ln.advance(now)
		due.surplus = ln.moveUp(now)
	}
	ln.closeIfEmpty()
	return due
}

// wipe follows a reset of the key. The reserved places keep their turns, in a line of their own.
func (ln *line) wipe() {
	apart := &line{all: ln.all, id: ln.id, base: ln.base, baseAt: ln.baseAt, wiped: true}
	for p := front(&ln.reserved); p != nil; p = front(&ln.reserved) {
		ln.dropReserved(p)
		p.line, p.entry = apart, apart.reserved.PushBack(p)
	}
	ln.tokens, ln.moved = 0, false
	ln.closeIfEmpty()
}

// moveUp lets the reserved places use the tokens that have come back. It returns how
// many more tokens the key has been charged than they now need. Under fixed windows that
// can be negative, as a place that keeps its window passes over what came back before it.
func (ln *line) moveUp(now int64) (surplus int64) {
	need := ln.costs
	if ln.uneven > 0 {
		level := ln.base
		need = 0
		for e := ln.reserved.Front(); e != nil; e = e.Next() {
			_, taken := e.Value.(*place).takeFrom(&level)
			need += taken
		}
	}
	surplus, ln.tokens = ln.tokens-need, need
	if p := front(&ln.reserved); p != nil {
		ln.moved = true
		p.nudge()
	}
	ln.serve(now)
	return surplus
}
