package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit/internal/tally"
)

// A collector gives Prometheus the metrics of all the limiters in one registry.
type collector struct {
	tally      *tally.Tally
	descs      map[*tally.Metric]*prometheus.Desc // of the counters and gauges
	histograms map[*tally.Metric]*prometheus.HistogramVec
}

func newCollector() *collector {
	c := &collector{descs: map[*tally.Metric]*prometheus.Desc{}, histograms: map[*tally.Metric]*prometheus.HistogramVec{}}
	for _, m := range tally.Metrics() {
		switch m.Kind {
		case tally.Counter, tally.Gauge:
			c.descs[m] = prometheus.NewDesc(m.PrometheusName, m.Help, m.Labels, nil)
		case tally.Histogram:
			c.histograms[m] = prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: m.PrometheusName, Help: m.Help, Buckets: m.Bounds}, m.Labels)
		}
	}
	c.tally = tally.New(c.newRecorder)
	return c
}

func (c *collector) newRecorder(m *tally.Metric, labels []string) tally.Recorder {
	series := c.histograms[m].WithLabelValues(labels...)
	return func(_ context.Context, seconds float64) { series.Observe(seconds) }
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		ch <- desc
	}
	for _, h := range c.histograms {
		h.Describe(ch)
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, s := range c.tally.Samples() {
		switch desc, value := c.descs[s.Metric], float64(s.Value); s.Metric.Kind {
		case tally.Counter:
			ch <- prometheus.MustNewConstMetricWithCreatedTimestamp(desc, prometheus.CounterValue, value, s.Since, s.Labels...)
		case tally.Gauge:
			ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, s.Labels...)
		}
	}
	for _, h := range c.histograms {
		h.Collect(ch)
	}
}
