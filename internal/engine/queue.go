package engine

import (
	"cmp"
	"context"
	"math"

	"github.com/ratelimit/ratelimit/internal/rule"
)

// This file is the part of a [line] that only a shared store needs: the queue of calls
// whose turn lies beyond the [Horizon].

// maxBatch is the most queued calls that one round trip reserves for.
const maxBatch = 256

// noteQueued tells each step how many tokens the queue for its key will take first.
func (all *lines) noteQueued(steps []Step) {
	if all.queued.Load() == 0 {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := range steps {
		if ln := all.byKey[steps[i].ID()]; ln != nil {
			steps[i].Ahead = ln.ahead
		}
	}
}

func (ln *line) enqueue(p *place) {
	if ln.queue.Len() == 0 {
		ln.tryAt = p.levelAt + p.step.Wait - Horizon
	}
	p.turn, p.share, p.entry = p.levelAt+p.step.Hold, p.step.share(), ln.queue.PushBack(p)
	ln.ahead, ln.unevenQueued = ln.ahead+p.share, ln.unevenQueued+p.unevenness()
	ln.all.queued.Add(1)
}

func (ln *line) dropQueued(p *place) {
	first := p.entry == ln.queue.Front()
	ln.queue.Remove(p.entry)
	ln.ahead, ln.unevenQueued, p.line = ln.ahead-p.share, ln.unevenQueued-p.unevenness(), nil
	ln.all.queued.Add(-1)
	if first {
		ln.retry()
	}
}

// reshare works out anew what each queued place will take from a key at the given level.
func (ln *line) reshare(level rule.Level) {
	if ln.unevenQueued == 0 {
		return // each takes just its cost
	}
	ln.ahead = 0
	for e := ln.queue.Front(); e != nil; e = e.Next() {
		p := e.Value.(*place)
		_, p.share = p.takeFrom(&level)
		ln.ahead += p.share
	}
}

// retry has the first queued call ask the store again now.
func (ln *line) retry() {
	if p := front(&ln.queue); p != nil {
		ln.tryAt = math.MinInt64
		p.nudge()
	}
}

// leads reports whether it falls to the queued place p to ask the store for its queue.
func (p *place) leads() bool { return p == front(&p.line.queue) && !p.line.trying }

// askAt returns when the call of a queued place should next ask the store for its tokens.
func (p *place) askAt() int64 {
	switch {
	case p.asking:
		return never
	case p.leads():
		return min(p.line.tryAt, p.turn)
	}
	return p.turn // its hold ends then, and it needs an answer
}

// A question asks the store to reserve the tokens of some places of one queue, in their order.
type question struct {
	line   *line
	leads  bool // the places are the first of the queue
	places []*place
	steps  []Step
}

func (q *question) add(p *place, now int64) {
	s := p.step.Request()
	if s.Hold = max(p.turn-now, 0); !q.leads {
		s.Ahead = q.line.ahead - p.share
	}
	p.asking, q.places, q.steps = true, append(q.places, p), append(q.steps, s)
}

// nextQuestion returns what a call with these places should now ask the store, or nil.
// The first in a queue also asks for some of those behind it, or a long queue would
// move by only one call a round trip.
func nextQuestion(places []place, now int64) *question {
	for i := range places {
		p := &places[i]
		if p.line == nil || p.step.Outcome != Queued || p.askAt() > now {
			continue
		}
		q := &question{line: p.line, leads: p.leads()}
		if q.add(p, now); q.leads {
			q.line.trying, q.line.tryAt = true, never
			for e := p.entry.Next(); e != nil && len(q.places) <= q.line.batch && !e.Value.(*place).asking; e = e.Next() {
				q.add(e.Value.(*place), now)
			}
		}
		return q
	}
	return nil
}

// ask puts q to the store. Each of its places then has reserved its tokens, stays in
// the queue, or is refused because other servers have taken the tokens it waited for.
func (e *Engine) ask(ctx context.Context, q *question) {
	err := e.inShared(ctx, Each, q.steps)

	e.lines.mu.Lock()
	ln, now := q.line, e.now()
	tryAt, reserved := ln.tryAt, 0
	var stays *Step // the first that is still queued
	var due []settlement
	for i, p := range q.places {
		s := &q.steps[i]
		p.asking = false
		p.nudge()
		if err == nil && s.Outcome == Queued && !p.abandoned {
			tryAt, stays = min(tryAt, now+s.Wait-Horizon), cmp.Or(stays, s)
			continue
		}
		ln.dropQueued(p)
		p.step, p.err, p.levelAt, p.turn = *s, err, now, now
		if p.step.Waited = true; err == nil && s.Outcome == Charged {
			reserved++
			e.lines.join(p)
		}
		if p.abandoned {
			tryAt = math.MinInt64 // the waits of those behind it were too long
			if p.line != nil {
				due = append(due, p.leave(now))
			}
		}
	}
	if q.leads {
		ln.trying, ln.batch = false, min(2*reserved+1, maxBatch)
		if ln.retry(); stays != nil {
			ln.tryAt = tryAt
			ln.reshare(stays.Level)
		}
	}
	ln.closeIfEmpty()
	e.lines.mu.Unlock()
	e.settle(ctx, due)
}
