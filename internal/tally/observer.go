package tally

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

// An Observer counts a limiter's events in a tally. It keeps no bucket alive,
// because the option that holds it may outlive the limiter.
type Observer struct {
	tally *Tally

	// first caches the counts of the first buckets that the limiter declares.
	// Scanning it is much faster than a lookup in the tally's map.
	first [8]atomic.Pointer[bucketCounts]

	// outages is the number of outages that have begun, minus the number that have ended.
	// Unlike a flag, it ends up right even if the two events arrive out of order.
	outages atomic.Int32
}

// NewObserver returns an observer for a new limiter. Once the observer has seen an outage begin, the
// tally reports the store as down until the outage ends or the observer is garbage collected.
func (t *Tally) NewObserver() *Observer {
	o := &Observer{tally: t}
	t.observers.add(o)
	return o
}

// Observe counts e. It ignores an event whose kind or reason belongs to no metric. It takes
// a pointer because copying an event costs as much as counting it.
func (o *Observer) Observe(e *ratelimit.Event) {
	if e.Reason > lastReason {
		return
	}
	switch t := o.tally; e.Kind {
	case ratelimit.EventAdmitted:
		c := o.countsOf(e.Bucket)
		c.decisions.admitted.Add(1)
		if e.Duration > 0 {
			c.held()(e.Context(), e.Duration.Seconds())
		}
	case ratelimit.EventRefused:
		o.countsOf(e.Bucket).decisions.refused[e.Reason].Add(1)
	case ratelimit.EventWouldRefuse:
		o.countsOf(e.Bucket).decisions.wouldRefuse[e.Reason].Add(1)
	case ratelimit.EventNearLimit:
		o.countsOf(e.Bucket).nearLimit.Add(1)
	case ratelimit.EventDeclared:
		o.declare(e.Bucket)
	case ratelimit.EventForgotten:
		o.countsOf(e.Bucket).forgotten.Add(int64(e.Keys))
	case ratelimit.EventAuthFailed:
		t.authErrors.Add(1)
	case ratelimit.EventStoreCall:
		t.storeCalls(e.Context(), e.Duration.Seconds())
		if e.Err != nil {
			t.storeErrors.Add(1)
		}
	case ratelimit.EventFallback:
		t.fallbacks.Add(1)
	case ratelimit.EventFailedClosed:
		t.failedClosed.Add(1)
	case ratelimit.EventStoreDown:
		o.outages.Add(1)
	case ratelimit.EventStoreUp:
		o.outages.Add(-1)
	}
}

func (o *Observer) declare(b *ratelimit.Bucket) {
	o.tally.buckets.add(b)
	c := o.tally.countsOf(b.Name())
	for i := range o.first {
		if o.first[i].CompareAndSwap(nil, c) || o.first[i].Load() == c {
			return
		}
	}
}

func (o *Observer) countsOf(b *ratelimit.Bucket) *bucketCounts {
	for i := range o.first {
		if c := o.first[i].Load(); c != nil && c.name == b.Name() {
			return c
		}
	}
	return o.tally.countsOf(b.Name())
}
