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
	firm, shedding queue
}

// A place is a step of a held call.
type place struct {
	step    Step
	levelAt int64         // when step.Level is as of
	turn    int64         // when the step passes; while it is queued, the latest that it may
	wake    chan struct{} // of the call

	line  *line         // nil unless the place is in a line
	entry *list.Element // in line.reserved or in a queue
	share int64         // its part of the queue's tokens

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

// takeFrom takes the place's tokens from level. It returns when they are there, and how
// many the key is charged. The wait is never if the place does not fit the level's limit.
func (p *place) takeFrom(level *rule.Level) (wait, taken int64) {
	s := &p.step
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

func front(places *list.List) *place {
	if e := places.Front(); e != nil {
		return e.Value.(*place)
	}
	return nil
}

// each yields places in order. The loop may remove the one that it is given.
func each(places *list.List) func(yield func(*place) bool) {
	return func(yield func(*place) bool) {
		for e := places.Front(); e != nil; {
			p := e.Value.(*place)
			if e = e.Next(); !yield(p) {
				return
			}
		}
	}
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
		ln = &line{all: all, id: id, limit: p.step.Limit, asked: p.step.Limit}
		all.byKey[id] = ln
		all.open.Add(1)
	}
	if p.step.Outcome == Charged {
		ln.reserve(p)
	} else {
		ln.enqueue(p)
	}
	ln.closeIfEmpty()
}

// reserve adds p, whose tokens the key has been charged, to the reserved places.
func (ln *line) reserve(p *place) {
	ln.tokens, ln.costs, ln.uneven = ln.tokens+p.step.Taken, ln.costs+p.step.Cost, ln.uneven+p.step.unevenness()
	p.line, p.turn, p.entry = ln, p.levelAt+p.step.Wait, ln.reserved.PushBack(p)

	found := p.step.Level
	found.Refund(ln.tokens, rule.Unconditional)
	if found.Change(&ln.limit.Rate); ln.reserved.Len() == 1 {
		ln.base, ln.baseAt = found, p.levelAt
		return
	}
	// The level that p found shows what else has used the key since base was set. Calls can
	// join in another order than they were decided in, so it counts only if it shows more use.
	ln.advance(p.levelAt)
	if found.Advance(ln.baseAt - p.levelAt); found.UsesMoreThan(&ln.base) {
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
	ln.tokens -= taken
	ln.dropReserved(p)
	if p.step.Wait = 0; ln.moved && wait <= p.turn-ln.baseAt {
		p.turn, p.step.Limit, p.step.Level, p.levelAt = ln.baseAt+wait, ln.limit, ln.base, ln.baseAt
		p.nudge()
	}
	if ln.reserved.Len() == 0 {
		ln.tokens, ln.moved = 0, false
	}
	ln.closeIfEmpty()
}

func (ln *line) dropReserved(p *place) {
	ln.reserved.Remove(p.entry)
	ln.costs, ln.uneven, p.line = ln.costs-p.step.Cost, ln.uneven-p.step.unevenness(), nil
	if next := front(&ln.reserved); next != nil && ln.moved {
		next.nudge() // only the first place watches for an earlier turn
	}
}

func (ln *line) closeIfEmpty() {
	if all := ln.all; ln.reserved.Len()+ln.firm.places.Len()+ln.shedding.places.Len() == 0 && all.byKey[ln.id] == ln {
		delete(all.byKey, ln.id)
		if all.open.Add(-1) == 0 {
			all.byKey = nil // a map does not shrink
		}
	}
}

// leave takes p out of its line before its turn, and appends what is then due to the key.
func (p *place) leave(now int64, due []settlement) []settlement {
	ln := p.line
	var surplus int64
	if p.step.Outcome == Queued {
		if ln.dropQueued(p); p.step.InFlight() { // a shared store may have it down as waiting
			surplus = p.step.Cost
		}
	} else {
		ln.dropReserved(p)
		ln.advance(now)
		surplus = ln.moveUp(now)
	}
	ln.closeIfEmpty()
	owed := ln.settlement(&p.step, surplus)
	owed.step.Origin = p.step.Origin // what was reserved in an outage goes back to where it was counted

	// Beyond its cost, an uneven call has used up tokens in order to wait for a later window.
	// Those may belong to the current window, so their receipt ends with it.
	if skipped := owed; ln.limit.Window && surplus > p.step.Cost {
		skipped.step.Cost, skipped.step.Receipt = surplus-p.step.Cost, ln.base.UntilWindowEnds()
		owed.step.Cost, due = p.step.Cost, append(due, skipped)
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
		for p := range each(&ln.reserved) {
			_, taken := p.takeFrom(&level)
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

// follow puts the line of p under the limit that is now in force for its key. If that
// is a change, it appends a settlement to due, which changes the key's limit as well.
func (p *place) follow(now int64, due []settlement) []settlement {
	ln := p.line
	limit := ln.asked.Owner.InForce(p.step.Key, p.step.Joined)
	switch limit {
	case ln.limit:
		return due
	case nil:
		ln.release(now)
		return due
	}
	ln.serve(now)
	var surplus int64
	if ln.limit = limit; ln.reserved.Len() > 0 {
		ln.advance(now)
		ln.base.Change(&limit.Rate)
		surplus = ln.moveUp(now)
	}
	change := ln.settlement(&p.step, surplus)
	change.newLimit = true
	return append(due, change)
}

// release lets every place pass now, because nothing limits their key any longer.
func (ln *line) release(now int64) {
	for p := range each(&ln.reserved) {
		p.turn = min(p.turn, now)
		ln.pass(p)
		p.nudge()
	}
	for _, q := range ln.queues() {
		for p := range each(&q.places) {
			if !p.asking {
				ln.dropQueued(p)
				p.step.Outcome, p.turn = Read, now
				p.nudge()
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
		for _, places := range [...]*list.List{&ln.reserved, &ln.firm.places, &ln.shedding.places} {
			if p := front(places); p != nil && id.Bucket == b {
				p.nudge()
			}
		}
	}
}
