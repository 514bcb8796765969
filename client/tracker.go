package client

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

// maxPause is the longest that headers can keep calls waiting. It bounds the harm of one wrong header, since
// new calls then ask the server again.
const maxPause = 24 * time.Hour

// A tracker holds what a Transport has learned from responses: which counters each route uses, and the state
// of each counter. Each attempt calls enter before it is sent, and record when it has ended.
type tracker struct {
	mu       sync.Mutex // guards the tables and all that they hold, except the inside of a queue
	routes   table[route]
	counters table[counter]
}

// A counter is our view of one count that the server keeps.
type counter struct {
	pausedUntil time.Time
	pacer       pacer

	// A host may have several limits with the same name, and each has a counter of its own. These fields are
	// set in the counter for the bare name. They identify the limit with the highest rate, which is the most
	// likely to apply to a new route.
	fastest   id
	perSecond float64
}

// A permit lets one attempt be sent, and holds what record needs to know of it afterwards.
// The zero permit, whose route is nil, permits nothing.
type permit struct {
	to      target
	route   *route
	paced   bool
	sentAt  time.Time
	tallies []pacerTally
}

// A pacerTally is the tally that one pacer had just after it counted a call.
type pacerTally struct {
	pacer *pacer
	tally tally
}

// A postponement says why a call may not be sent yet, and what it must wait for.
type postponement struct {
	wait  time.Duration   // the wait that the server's limits require
	extra time.Duration   // added to wait: jitter, or the time for the calls ahead in the queue
	probe <-chan struct{} // if set, the wait ends early when this is closed
	queue *queue          // if set, the call must join this queue
}

// enter returns a permit if a call may be sent now, and otherwise a postponement. atFront says that the call
// is at the front of its route's queue.
func (t *tracker) enter(now time.Time, to target, pace, atFront bool) (permit, postponement) {
	t.mu.Lock()
	defer t.mu.Unlock()

	r := t.routes.get(to.route, now)
	if r.lastSent.IsZero() && r.counters == nil {
		// The route is new, so guess its counters. The guess has no effect unless the server has named
		// these buckets on another route.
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

// record learns from the outcome of the attempt that was sent with pass. It corrects the pacers, pauses the
// counter that refused, and updates the route's list of counters.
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
		// Buckets without names share one counter. Only the bucket whose state was reported may correct it.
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
		t.routes.get(pass.to.route, until) // so that the table keeps the route during the pause
	}
	switch {
	case told.refused:
		// The server stops at the bucket that refuses, so it has not listed the later ones. Keep the counters
		// that the route was known to use.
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

// counterOf returns the id of the counter for b, which is one of the buckets in told.
func (t *tracker) counterOf(to target, b *bucket, told *advice, now time.Time) id {
	named := to.counter(b.name)
	switch {
	case b.partition != "":
		return named.child(b.partition)
	case scopeOf(b.name) != perHost || b.perSecond == 0:
		return named
	}
	// Every PerIP limit has the same name, so the rate tells them apart. A limit of less than a call a minute
	// is probably for a special route, such as a login. It is therefore not assumed for new routes, unless it
	// is part of the standard policy.
	byRate := named + id(math.Float64bits(b.perSecond))
	if c := t.counters.get(named, now); b.perSecond > c.perSecond && (b.perSecond >= 1/time.Minute.Seconds() || isStandard(told.buckets)) {
		c.fastest, c.perSecond = byRate, b.perSecond
	}
	return byRate
}

// tallyOf returns the tally that p had when the call was sent. If p did not count the call, it returns the
// tally of a call that was sent just now.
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
