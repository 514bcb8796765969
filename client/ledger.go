package client

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// maxPause bounds the harm of one wrong header: after it, new calls ask the server again.
	maxPause = 24 * time.Hour

	// After staleAfter without a call, a paced route sends a scout, and waits up to maxScoutWait for it.
	staleAfter   = time.Minute
	maxScoutWait = time.Second
)

// A ledger remembers which counters each route draws from, and the state of each counter.
type ledger struct {
	mu       sync.Mutex // guards the tables and all that they hold, except the inside of a line
	routes   table[route]
	counters table[counter]
}

type route struct {
	counters    []id      // as last advertised; at first, a guess
	pausedUntil time.Time // by a refusal that named no bucket
	lastSent    time.Time
	scout       chan struct{} // closed by the next answer; nil unless a scout is out
	scoutUntil  time.Time
	line        *line // nil until a call has had to wait for a token
}

type counter struct {
	pausedUntil time.Time
	pacer       pacer

	// A host may have several limits of one name, each with a counter of its own. The counter for
	// the name alone then says which is the fastest, since that is the likeliest to cover a new route.
	fastest   id
	perSecond float64
}

// A ticket records a call that was let through. Its route is nil in the zero ticket.
type ticket struct {
	to     target
	route  *route
	paced  bool
	sentAt time.Time
	draws  []draw
}

// A draw is a call's place in the count of one pacer.
type draw struct {
	pacer *pacer
	tally tally
}

// A hold says why a call may not go yet.
type hold struct {
	wait  time.Duration   // what the server's limits ask for
	extra time.Duration   // jitter, or the turns of the calls ahead in line
	scout <-chan struct{} // if set, wait only until it is closed
	line  *line           // if set, join it
}

// enter lets a call through or holds it. atFront says that the call is at the front of its route's line.
func (l *ledger) enter(now time.Time, to target, pace, atFront bool) (ticket, hold) {
	l.mu.Lock()
	defer l.mu.Unlock()

	r := l.routes.get(to.route, now)
	if r.lastSent.IsZero() && r.counters == nil {
		// The guess has no effect unless the server has named these buckets on another route.
		r.counters = []id{to.counter(to.likely[0]), to.counter(to.likely[1])}
		for i, named := range r.counters {
			r.counters[i] = cmp.Or(l.counters.get(named, now).fastest, named)
		}
	}
	counters := make([]*counter, 0, maxBuckets)
	until := r.pausedUntil
	for _, id := range r.counters {
		c := l.counters.get(id, now)
		counters = append(counters, c)
		until = later(until, c.pausedUntil)
	}
	if until.After(now) {
		return ticket{}, hold{wait: until.Sub(now), extra: jitter()}
	}

	pass := ticket{to: to, route: r, paced: pace, sentAt: now}
	if pace {
		if h, held := r.pace(now, counters, atFront); held {
			return ticket{}, h
		}
		if now.Sub(r.lastSent) > staleAfter && r.scout == nil {
			r.awaitAnswer(now)
		}
		pass.draws = make([]draw, len(counters))
		for i, c := range counters {
			pass.draws[i] = draw{&c.pacer, c.pacer.take(now)}
		}
	}
	r.lastSent = now
	return pass, hold{}
}

// awaitAnswer makes a scout of the call that was sent at the given time.
func (r *route) awaitAnswer(sentAt time.Time) {
	if r.scout == nil {
		r.scout = make(chan struct{})
	}
	r.scoutUntil = sentAt.Add(maxScoutWait)
}

// pace reports whether a call must wait for the scout, for a token or for its turn.
func (r *route) pace(now time.Time, counters []*counter, atFront bool) (_ hold, held bool) {
	if slices.ContainsFunc(counters, func(c *counter) bool { return c.pacer.needsAnswer() }) {
		r.awaitAnswer(r.lastSent)
	}
	if r.scout != nil && r.scoutUntil.After(now) {
		return hold{wait: r.scoutUntil.Sub(now), scout: r.scout}, true
	}
	delay := func(calls int) (d time.Duration) {
		for _, c := range counters {
			d = max(d, c.pacer.delay(now, calls))
		}
		return d
	}
	wait := delay(1)
	if atFront || wait == 0 && (r.line == nil || r.line.length.Load() == 0) {
		return hold{wait: wait}, wait > 0
	}
	if r.line == nil {
		r.line = &line{front: make(chan struct{}, 1)}
	}
	return hold{wait: wait, extra: delay(1+int(r.line.length.Load())) - wait, line: r.line}, true
}

// record takes in the outcome of the call that held pass.
func (l *ledger) record(now time.Time, pass ticket, told advice) {
	l.mu.Lock()
	defer l.mu.Unlock()

	for _, d := range pass.draws {
		d.pacer.finish(now, told.cached)
	}
	if r := pass.route; r.scout != nil {
		close(r.scout)
		r.scout = nil
	}

	reached := make([]id, 0, maxBuckets)
	for _, b := range told.buckets {
		id := l.counterOf(pass.to, &b, &told, now)
		reached = append(reached, id)
		// Buckets without names share an id, so only the reported one may speak for it.
		if pass.paced && (b.name != "" || b.remaining != absent) {
			p := &l.counters.get(id, now).pacer
			p.correct(now, b, pass.sentAt, pass.tallyOf(p))
		}
	}

	r := l.routes.get(pass.to.route, now)
	if told.refused {
		until := now.Add(min(told.retryAfter, maxPause))
		paused := &r.pausedUntil
		if len(reached) > 0 {
			paused = &l.counters.get(reached[told.refuser], until).pausedUntil
		}
		*paused = later(*paused, until)
		l.routes.get(pass.to.route, until)
	}
	switch {
	case told.limited:
		// A refused call stops short, so the route may still draw from counters that it did not reach.
		for _, id := range reached {
			if !slices.Contains(r.counters, id) {
				r.counters = append(r.counters, id)
			}
		}
		r.counters = r.counters[max(0, len(r.counters)-maxBuckets):]
	case len(reached) > 0 || told.succeeded:
		r.counters = append(r.counters[:0], reached...)
	}
}

// counterOf returns the id of the counter that a response means by b.
func (l *ledger) counterOf(to target, b *bucket, told *advice, now time.Time) id {
	named := to.counter(b.name)
	switch {
	case b.partition != "":
		return named.child(b.partition)
	case scopeOf(b.name) != perHost || b.perSecond == 0:
		return named
	}
	// Every PerIP limit has the same name, so its rate tells it from the others. Outside the standard
	// policy, one that is slower than a call a minute is for some special route, such as a login.
	byRate := named + id(math.Float64bits(b.perSecond))
	if c := l.counters.get(named, now); b.perSecond > c.perSecond && (b.perSecond >= 1/time.Minute.Seconds() || isStandard(told.buckets)) {
		c.fastest, c.perSecond = byRate, b.perSecond
	}
	return byRate
}

// tallyOf returns the tally of p when the call was sent. A call that p did not count is taken as sent just now.
func (t ticket) tallyOf(p *pacer) tally {
	for _, d := range t.draws {
		if d.pacer == p {
			return d.tally
		}
	}
	return tally{sent: p.sent, finished: p.finished - 1}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
