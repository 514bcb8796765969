package metrics

import (
	"runtime"
	"sync"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
)

// A collector holds the metrics of all the limiters in one registry.
type collector struct {
	decisions, forgotten                 *prometheus.CounterVec
	held                                 *prometheus.HistogramVec
	storeCalls                           prometheus.Histogram
	storeErrors, fallbacks, failedClosed prometheus.Counter

	// These gauges are read from the observers at each scrape.
	keys, storeDown *prometheus.Desc

	observers sync.Map // a set of weak.Pointer[observer]; only its limiter keeps one alive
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

// newObserver returns the observer for one more limiter.
func (c *collector) newObserver() *observer {
	o := &observer{collector: c}
	ref := weak.Make(o)
	c.observers.Store(ref, nil)
	runtime.AddCleanup(o, c.observers.Delete, any(ref))
	return o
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
	for ref := range c.observers.Range {
		o := ref.(weak.Pointer[observer]).Value()
		if o == nil {
			continue
		}
		for b := range o.buckets() {
			keys[b.Name()] += b.Len()
		}
		if o.outages.Load() > 0 {
			down = 1
		}
	}
	for name, n := range keys {
		ch <- prometheus.MustNewConstMetric(c.keys, prometheus.GaugeValue, float64(n), name)
	}
	ch <- prometheus.MustNewConstMetric(c.storeDown, prometheus.GaugeValue, down)
}
