package tally

import (
	"sync/atomic"

	"github.com/ratelimit/ratelimit"
)

// An Observer counts a limiter's events in a tally. It keeps no bucket alive,
// because the option that holds it may outlive the limiter.
type Observer struct {
	tally *Tally

	// first has the buckets that were declared first. A scan of it costs a
	// fraction of a lookup in the tally's map.
	first [8]atomic.Pointer[bucketCounts]

	// outages is those begun less those ended. Unlike a flag, it comes right
	// when the two events overtake each other.
	outages atomic.Int32
}

// NewObserver returns an observer for a new limiter. An outage that it has heard
// of counts until it ends, or until the observer is garbage collected.
func (t *Tally) NewObserver() *Observer {
	o := &Observer{tally: t}
	t.observers.add(o)
	return o
}

// Observe counts e, or ignores it if no metric has its kind or its reason. It takes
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
