package client

import (
	"slices"
	"time"
)

const (
	// A probe is a call that a paced route sends first, to learn the limits. A route sends one after it has been
	// idle for staleAfter. Its other calls wait up to maxProbeWait for the probe's response.
	staleAfter   = time.Minute
	maxProbeWait = time.Second
)

// A route is the state of one kind of request from one account. See Transport.Route.
type route struct {
	counters    []id      // those that the server last listed, or a guess before its first response
	pausedUntil time.Time // set by a refusal that named no bucket
	lastSent    time.Time
	probe       chan struct{} // closed by the next response; nil unless a probe is under way
	probeUntil  time.Time
	queue       *queue // nil until a call has had to wait for a token
}

// startProbe treats the call that was sent at sentAt as a probe, so that other calls wait for its response.
func (r *route) startProbe(sentAt time.Time) {
	if r.probe == nil {
		r.probe = make(chan struct{})
	}
	r.probeUntil = sentAt.Add(maxProbeWait)
}

// pace reports whether a call must wait: for the probe, for a token, or for its turn in the queue.
func (r *route) pace(now time.Time, counters []*counter, atFront bool) (_ postponement, held bool) {
	if slices.ContainsFunc(counters, func(c *counter) bool { return c.pacer.needsAnswer() }) {
		r.startProbe(r.lastSent)
	}
	if r.probe != nil && r.probeUntil.After(now) {
		return postponement{wait: r.probeUntil.Sub(now), probe: r.probe}, true
	}
	delay := func(calls int) (d time.Duration) {
		for _, c := range counters {
			d = max(d, c.pacer.delay(now, calls))
		}
		return d
	}
	wait := delay(1)
	if atFront || wait == 0 && (r.queue == nil || r.queue.length.Load() == 0) {
		return postponement{wait: wait}, wait > 0
	}
	if r.queue == nil {
		r.queue = &queue{front: make(chan struct{}, 1)}
	}
	return postponement{wait: wait, extra: delay(1+int(r.queue.length.Load())) - wait, queue: r.queue}, true
}
