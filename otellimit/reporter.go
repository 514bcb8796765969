package otellimit

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit/internal/tally"
)

// scope is the name of the instrumentation scope.
const scope = "github.com/ratelimit/ratelimit/otellimit"

// A reporter gives one provider the metrics of all the limiters that have the same attributes. It uses
// observable counters, which the provider reads when it collects. A decision therefore costs one atomic
// addition, and no call into the SDK.
type reporter struct {
	provider    metric.MeterProvider
	attrs       attribute.Set
	tally       *tally.Tally
	observables map[*tally.Metric]metric.Int64Observable
	histograms  map[*tally.Metric]metric.Float64Histogram
}

func newReporter(provider metric.MeterProvider, attrs attribute.Set) *reporter {
	r := &reporter{
		provider: provider, attrs: attrs,
		observables: map[*tally.Metric]metric.Int64Observable{},
		histograms:  map[*tally.Metric]metric.Float64Histogram{},
	}
	meter := provider.Meter(scope)
	for _, m := range tally.Metrics() {
		if err := r.addInstrument(meter, m); err != nil {
			otel.Handle(err)
		}
	}
	r.tally = tally.New(r.newRecorder)

	var observed []metric.Observable
	for _, instrument := range r.observables {
		observed = append(observed, instrument)
	}
	if _, err := meter.RegisterCallback(r.collect, observed...); err != nil {
		otel.Handle(err)
	}
	return r
}

// addInstrument creates the instrument for m. It keeps the instrument even after an error, because the SDK
// returns one that is safe to use.
func (r *reporter) addInstrument(meter metric.Meter, m *tally.Metric) (err error) {
	help, unit := metric.WithDescription(m.Help), metric.WithUnit(m.OTelUnit)
	switch m.Kind {
	case tally.Counter:
		r.observables[m], err = meter.Int64ObservableCounter(m.OTelName, help, unit)
	case tally.Gauge:
		// If a view drops an attribute, the series of an up-down counter are added together.
		// Those of an OpenTelemetry gauge would overwrite each other.
		r.observables[m], err = meter.Int64ObservableUpDownCounter(m.OTelName, help, unit)
	case tally.Histogram:
		r.histograms[m], err = meter.Float64Histogram(m.OTelName, help, unit, metric.WithExplicitBucketBoundaries(m.Bounds...))
	}
	return err
}

func (r *reporter) newRecorder(m *tally.Metric, labels []string) tally.Recorder {
	histogram := r.histograms[m]
	opts := []metric.RecordOption{r.attributes(m, labels)} // made once, so that recording does not allocate
	return func(ctx context.Context, seconds float64) { histogram.Record(ctx, seconds, opts...) }
}

func (r *reporter) collect(_ context.Context, o metric.Observer) error {
	for _, s := range r.tally.Samples() {
		if instrument, ok := r.observables[s.Metric]; ok {
			o.ObserveInt64(instrument, s.Value, r.attributes(s.Metric, s.Labels))
		}
	}
	return nil
}

func (r *reporter) attributes(m *tally.Metric, labels []string) metric.MeasurementOption {
	attrs := r.attrs.ToSlice()
	for i, key := range m.Labels {
		attrs = append(attrs, attribute.String(key, labels[i]))
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}
