package client

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

// maxPause bounds the harm of one wrong header: after it, new calls ask the server again.
const maxPause = 24 * time.Hour

// A tracker remembers which counters each route draws from, and the state of each counter.
type tracker struct {
	mu       sync.Mutex // guards the tables and all that they hold, except the inside of a queue
	routes   table[route]
	counters table[counter]
}

type counter struct {
	pausedUntil time.Time
	pacer       pacer

	// A host may have several limits of one name, each with a counter of its own. The counter for
	// the name alone then says which is the fastest, since that is the likeliest to cover a new route.
	fastest   id
	perSecond float64
}

// A permit records a call that was let through. Its route is nil in the zero permit.
type permit struct {
	to      target
	route   *route
	paced   bool
	sentAt  time.Time
	tallies []pacerTally
}

// A pacerTally is a call's place in the count of one pacer.
type pacerTally struct {
	pacer *pacer
	tally tally
}

// A postponement says why a call may not go yet.
type postponement struct {
	wait  time.Duration   // what the server's limits ask for
	extra time.Duration   // jitter, or the turns of the calls ahead in queue
	probe <-chan struct{} // if set, wait only until it is closed
	queue *queue          // if set, join it
}

// enter lets a call through or holds it. atFront says that the call is at the front of its route's queue.
func (t *tracker) enter(now time.Time, to target, pace, atFront bool) (permit, postponement) {
	t.mu.Lock()
	defer t.mu.Unlock()

	r := t.routes.get(to.route, now)
	if r.lastSent.IsZero() && r.counters == nil {
		// The guess has no effect unless the server has named these buckets on another route.
		r.counters = []id{to.counter(to.likely[0]), to.counter(to.likely[1])}
		for i, named := range r.counters {
			r.counters[i] = cmp.Or(t.counters.get(named, now).fastest, named)
		}
	}
	counters := make([]*counter, 0, maxBuckets)
	until := r.pausedUntil
	for _, id := range r.counters {
		c := t.counters.get(id, now)
		counters = append(counters, c)
		until = later(until, c.pausedUntil)
	}
	if until.After(now) {
		return permit{}, postponement{wait: until.Sub(now), extra: jitter()}
	}

	pass := permit{to: to, route: r, paced: pace, sentAt: now}
	if pace {
		if h, held := r.pace(now, counters, atFront); held {
			return permit{}, h
		}
		if now.Sub(r.lastSent) > staleAfter && r.probe == nil {
			r.startProbe(now)
		}
		pass.tallies = make([]pacerTally, len(counters))
		for i, c := range counters {
			pass.tallies[i] = pacerTally{&c.pacer, c.pacer.take(now)}
		}
	}
	r.lastSent = now
	return pass, postponement{}
}

// record takes in the outcome of the call that held pass.
func (t *tracker) record(now time.Time, pass permit, told advice) {
	t.mu.Lock()
	defer t.mu.Unlock()

	for _, counted := range pass.tallies {
		counted.pacer.finish(now, told.cached)
	}
	if r := pass.route; r.probe != nil {
		close(r.probe)
		r.probe = nil
	}

	reached := make([]id, 0, maxBuckets)
	for _, b := range told.buckets {
		id := t.counterOf(pass.to, &b, &told, now)
		reached = append(reached, id)
		// Buckets without names share an id, so only the reported one may speak for it.
		if pass.paced && (b.name != "" || b.remaining != absent) {
			p := &t.counters.get(id, now).pacer
			p.correct(now, b, pass.sentAt, pass.tallyOf(p))
		}
	}

	r := t.routes.get(pass.to.route, now)
	if told.retryable {
		until := now.Add(min(told.retryAfter, maxPause))
		paused := &r.pausedUntil
		if len(reached) > 0 {
			paused = &t.counters.get(reached[told.refuser], until).pausedUntil
		}
		*paused = later(*paused, until)
		t.routes.get(pass.to.route, until)
	}
	switch {
	case told.refused:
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
func (t *tracker) counterOf(to target, b *bucket, told *advice, now time.Time) id {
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
	if c := t.counters.get(named, now); b.perSecond > c.perSecond && (b.perSecond >= 1/time.Minute.Seconds() || isStandard(told.buckets)) {
		c.fastest, c.perSecond = byRate, b.perSecond
	}
	return byRate
}

// tallyOf returns the tally of p when the call was sent. A call that p did not count is taken as sent just now.
func (pass permit) tallyOf(p *pacer) tally {
	for _, counted := range pass.tallies {
		if counted.pacer == p {
			return counted.tally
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
