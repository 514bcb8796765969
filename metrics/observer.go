package metrics

import (
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// An observer turns events into metrics. It keeps no bucket alive, as its option may outlive a limiter.
type observer struct {
	collector *collector

	// A scan of the first few buckets costs a fraction of a lookup in the map.
	first [8]atomic.Pointer[series]
	all   sync.Map // a bucket's name to its *series

	// outages is those begun less those ended. Unlike a flag, it comes right
	// when the two events overtake each other.
	outages atomic.Int32
}

const lastReason = ratelimit.LockedOut

// A series is a bucket's counters, looked up once. They all exist from its
// declaration, so that a rate over them sees the first refusal.
type series struct {
	bucket               string
	admitted, forgotten  prometheus.Counter
	refused, wouldRefuse [lastReason + 1]prometheus.Counter
	held                 func() prometheus.Observer // most buckets never hold, so this is made at need
}

// observe takes a pointer because copying an event costs as much as counting it.
func (o *observer) observe(e *ratelimit.Event) {
	switch c := o.collector; e.Kind {
	case ratelimit.EventAdmitted:
		s := o.seriesOf(e.Bucket)
		s.admitted.Inc()
		if e.Duration > 0 {
			s.held().Observe(e.Duration.Seconds())
		}
	case ratelimit.EventRefused:
		o.seriesOf(e.Bucket).refused[e.Reason].Inc()
	case ratelimit.EventWouldRefuse:
		o.seriesOf(e.Bucket).wouldRefuse[e.Reason].Inc()
	case ratelimit.EventDeclared:
		c.buckets.add(e.Bucket)
		o.seriesOf(e.Bucket)
	case ratelimit.EventForgotten:
		o.seriesOf(e.Bucket).forgotten.Add(float64(e.Keys))
	case ratelimit.EventStoreCall:
		c.storeCalls.Observe(e.Duration.Seconds())
		if e.Err != nil {
			c.storeErrors.Inc()
		}
	case ratelimit.EventFallback:
		c.fallbacks.Inc()
	case ratelimit.EventFailedClosed:
		c.failedClosed.Inc()
	case ratelimit.EventStoreDown:
		o.outages.Add(1)
	case ratelimit.EventStoreUp:
		o.outages.Add(-1)
	}
}

func (o *observer) seriesOf(b *ratelimit.Bucket) *series {
	for i := range o.first {
		if s := o.first[i].Load(); s != nil && s.bucket == b.Name() {
			return s
		}
	}
	if s, ok := o.all.Load(b.Name()); ok {
		return s.(*series)
	}
	s := o.collector.newSeries(b.Name())
	o.all.Store(s.bucket, s)
	for i := range o.first {
		if o.first[i].CompareAndSwap(nil, s) {
			break
		}
	}
	return s
}

func (c *collector) newSeries(bucket string) *series {
	decisions := func(kind ratelimit.EventKind, reason ratelimit.Reason) prometheus.Counter {
		return c.decisions.WithLabelValues(bucket, kind.String(), reason.String())
	}
	s := &series{
		bucket:    bucket,
		admitted:  decisions(ratelimit.EventAdmitted, 0),
		forgotten: c.forgotten.WithLabelValues(bucket),
		held:      sync.OnceValue(func() prometheus.Observer { return c.held.WithLabelValues(bucket) }),
	}
	for reason := ratelimit.Exhausted; reason <= lastReason; reason++ {
		s.refused[reason] = decisions(ratelimit.EventRefused, reason)
		s.wouldRefuse[reason] = decisions(ratelimit.EventWouldRefuse, reason)
	}
	return s
}
