package metrics

import (
	"runtime"
	"sync"
	"weak"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// A collector holds the metrics of all the limiters in one registry.
type collector struct {
	decisions, forgotten                 *prometheus.CounterVec
	held                                 *prometheus.HistogramVec
	storeCalls                           prometheus.Histogram
	storeErrors, fallbacks, failedClosed prometheus.Counter

	// These gauges are read from the buckets and the observers at each scrape.
	keys, storeDown *prometheus.Desc

	buckets   weakSet[ratelimit.Bucket]
	observers weakSet[observer]
}

// A weakSet holds values only for as long as something else does, so that a registry
// keeps no limiter alive.
type weakSet[T any] struct{ members sync.Map }

func (s *weakSet[T]) add(value *T) {
	ref := weak.Make(value)
	s.members.Store(ref, nil)
	runtime.AddCleanup(value, s.members.Delete, any(ref))
}

func (s *weakSet[T]) all(yield func(*T) bool) {
	for ref := range s.members.Range {
		if value := ref.(weak.Pointer[T]).Value(); value != nil && !yield(value) {
			return
		}
	}
}

func newCollector() *collector {
	byBucket := []string{"bucket"}
	return &collector{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_decisions_total",
			Help: "Draws that a bucket admitted, refused or, as a shadow, would have refused.",
		}, []string{"bucket", "outcome", "reason"}),
		forgotten: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_forgotten_keys_total",
			Help: "Keys that a bucket forgot because it was at its bound.",
		}, byBucket),
		held: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ratelimit_held_seconds",
			Help:    "Time that held draws waited before they were admitted.",
			Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 60},
		}, byBucket),
		storeCalls: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "ratelimit_store_call_duration_seconds",
			Help:    "Time that calls waited for the shared store, failed ones included.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1},
		}),
		storeErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_store_errors_total",
			Help: "Calls that waited for the shared store and got an error or no answer.",
		}),
		fallbacks: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_store_fallbacks_total",
			Help: "Calls that were decided in memory because the shared store was unavailable.",
		}),
		failedClosed: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_store_failed_closed_total",
			Help: "Calls that were not decided because the shared store was unavailable.",
		}),
		keys:      prometheus.NewDesc("ratelimit_keys", "Keys that a bucket holds in this process's memory.", byBucket, nil),
		storeDown: prometheus.NewDesc("ratelimit_store_down", "1 while a limiter finds its shared store down, else 0.", nil, nil),
	}
}

func (c *collector) parts() []prometheus.Collector {
	return []prometheus.Collector{c.decisions, c.forgotten, c.held, c.storeCalls, c.storeErrors, c.fallbacks, c.failedClosed}
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, part := range c.parts() {
		part.Describe(ch)
	}
	ch <- c.keys
	ch <- c.storeDown
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, part := range c.parts() {
		part.Collect(ch)
	}
	keys, down := map[string]int{}, 0.0
	for b := range c.buckets.all {
		keys[b.Name()] += b.Len()
	}
	for o := range c.observers.all {
		if o.outages.Load() > 0 {
			down = 1
		}
	}
	for name, n := range keys {
		ch <- prometheus.MustNewConstMetric(c.keys, prometheus.GaugeValue, float64(n), name)
	}
	ch <- prometheus.MustNewConstMetric(c.storeDown, prometheus.GaugeValue, down)
}
