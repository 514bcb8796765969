// Package tally counts the events of limiters, for the modules metrics and otellimit. It defines the
// metrics, and decides which event changes which metric. Each of those modules only passes the values
// on to its monitoring system, and names no metric itself.
//
// Users may upgrade the root module and keep an older version of those modules.
// So although this package is internal, what it exports must stay compatible.
package tally

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A Tally holds the counts of any number of limiters, and does not keep them from being garbage collected.
// Buckets with the same name share their counts. A Tally is safe for concurrent use.
type Tally struct {
	newRecorder func(m *Metric, labels []string) Recorder
	since       time.Time

	byName                                           sync.Map // a bucket's name to its *bucketCounts
	storeCalls                                       Recorder
	authErrors, storeErrors, fallbacks, failedClosed atomic.Int64

	// Samples computes the gauges from these.
	buckets   weakSet[ratelimit.Bucket]
	observers weakSet[Observer]
}

// A Recorder adds a duration to one series of a histogram. The monitoring system
// keeps the histograms, because OpenTelemetry cannot be handed a finished one.
type Recorder func(ctx context.Context, seconds float64)

// New returns an empty tally. The tally calls newRecorder once for each series of a histogram, with the values
// of the series' labels. For a histogram with no labels, New makes that call itself. For the others, the
// call comes with the series' first duration.
func New(newRecorder func(m *Metric, labels []string) Recorder) *Tally {
	return &Tally{newRecorder: newRecorder, since: time.Now(), storeCalls: newRecorder(storeCalls, nil)}
}

// bucketCounts holds the counts of all the buckets of one name.
type bucketCounts struct {
	name                 string
	since                time.Time
	decisions            *decisionCounts // allocated apart, so that counting does not write to the cache line of name
	nearLimit, forgotten atomic.Int64
	held                 func() Recorder // made on first use, because most buckets never hold a draw
}

type decisionCounts struct {
	admitted             atomic.Int64
	refused, wouldRefuse [lastReason + 1]atomic.Int64
}

// lastReason is the highest Reason that has a series.
const lastReason = ratelimit.LockedOut

func (t *Tally) countsOf(bucket string) *bucketCounts {
	c, ok := t.byName.Load(bucket)
	if !ok {
		c, _ = t.byName.LoadOrStore(bucket, &bucketCounts{
			name: bucket, since: time.Now(), decisions: new(decisionCounts),
			held: sync.OnceValue(func() Recorder { return t.newRecorder(held, []string{bucket}) }),
		})
	}
	return c.(*bucketCounts)
}

// A Sample is the present value of one series of a counter or a gauge.
type Sample struct {
	Metric *Metric
	Labels []string // the values of Metric.Labels
	Value  int64
	Since  time.Time // when a counter began at 0
}

// Samples returns every series of the counters and the gauges. All of a bucket's counters
// exist from its declaration, so that a rate over them sees the first refusal.
func (t *Tally) Samples() []Sample {
	return append(t.counters(), t.gauges()...)
}

func (t *Tally) counters() []Sample {
	samples := []Sample{
		{authErrors, nil, t.authErrors.Load(), t.since},
		{storeErrors, nil, t.storeErrors.Load(), t.since},
		{fallbacks, nil, t.fallbacks.Load(), t.since},
		{failedClosed, nil, t.failedClosed.Load(), t.since},
	}
	for _, value := range t.byName.Range {
		c := value.(*bucketCounts)
		add := func(m *Metric, count *atomic.Int64, labels ...string) {
			samples = append(samples, Sample{m, labels, count.Load(), c.since})
		}
		add(nearLimit, &c.nearLimit, c.name)
		add(forgotten, &c.forgotten, c.name)
		add(decisions, &c.decisions.admitted, c.name, "admitted", "none")
		for reason := ratelimit.Exhausted; reason <= lastReason; reason++ {
			add(decisions, &c.decisions.refused[reason], c.name, "refused", reason.String())
			add(decisions, &c.decisions.wouldRefuse[reason], c.name, "would_refuse", reason.String())
		}
	}
	return samples
}

func (t *Tally) gauges() []Sample {
	down := Sample{Metric: storeDown}
	for o := range t.observers.all {
		if o.outages.Load() > 0 {
			down.Value = 1
		}
	}
	sizes := map[string]int64{}
	for b := range t.buckets.all {
		sizes[b.Name()] += int64(b.Len())
	}
	samples := []Sample{down}
	for name, n := range sizes {
		samples = append(samples, Sample{Metric: keys, Labels: []string{name}, Value: n})
	}
	return samples
}
