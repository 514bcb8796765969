// Package otellimit reports a limiter's activity to OpenTelemetry. Pass [Register] to [ratelimit.New],
// and the meter provider gets these metrics:
//
//	ratelimit.decisions{bucket,outcome,reason}  draws, by outcome: admitted, refused or would_refuse
//	ratelimit.held{bucket}                      histogram of how long held draws waited
//	ratelimit.near_limit{bucket}                times that a key's usage reached the WarnAt threshold
//	ratelimit.keys{bucket}                      keys in this process's memory
//	ratelimit.forgotten_keys{bucket}            keys forgotten to stay within WithMaxKeys
//	ratelimit.auth.errors                       unexpected errors from Policy.Authenticate
//	ratelimit.store.call.duration               histogram of how long calls waited for the store
//	ratelimit.store.errors                      store calls that failed or timed out
//	ratelimit.store.fallbacks                   calls decided in memory during an outage
//	ratelimit.store.failed_closed               calls that failed with ErrUnavailable during an outage
//	ratelimit.store.down                        1 during an outage, otherwise 0
//
// OpenTelemetry's Prometheus exporter serves them under the same names as package metrics does.
//
// When a call is refused or held, the package also adds an event to the span in the call's context:
// ratelimit.refused, ratelimit.would_refuse or ratelimit.held. It starts no span of its own, so it
// needs no tracer provider.
//
// Keys and error messages are never used as attributes.
package otellimit

import (
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/tally"
)

// Register returns the option that makes a limiter report to OpenTelemetry. Pass it to [ratelimit.New]
// or [ratelimit.PerIP]. By default the metrics go to the global meter provider, which you may set before
// or after this call. If the provider rejects an instrument, the error goes to [otel.Handle]. Register
// panics if an Option is nil.
//
// Several limiters may share a provider. The counts of buckets with the same name are then added
// together. To tell the limiters apart, use [WithAttributes]. The provider does not keep a limiter from
// being garbage collected.
func Register(opts ...Option) ratelimit.Option {
	s := settings{provider: otel.GetMeterProvider()}
	for _, opt := range opts {
		if opt == nil {
			panic("otellimit: Register: an Option is nil: leave it out")
		}
		opt(&s)
	}
	attrs := attribute.NewSet(s.attrs...)
	o := reporterFor(s.provider, attrs).tally.NewObserver()
	return ratelimit.WithObserver(func(e ratelimit.Event) {
		o.Observe(&e)
		addToSpan(&e, &attrs)
	})
}

// An Option is a setting for [Register].
type Option func(*settings)

type settings struct {
	provider metric.MeterProvider
	attrs    []attribute.KeyValue
}

// WithMeterProvider sends the limiter's metrics to provider. The default is the global meter provider.
// It panics if provider is nil.
func WithMeterProvider(provider metric.MeterProvider) Option {
	if provider == nil {
		panic("otellimit: WithMeterProvider(nil): leave the option out to use the global provider")
	}
	return func(s *settings) { s.provider = provider }
}

// WithAttributes adds attrs to all of the limiter's metrics and span events. By default none are added.
// It panics if an attribute is named "bucket", "outcome" or "reason", which the metrics use themselves.
func WithAttributes(attrs ...attribute.KeyValue) Option {
	for _, m := range tally.Metrics() {
		for _, attr := range attrs {
			if slices.Contains(m.Labels, string(attr.Key)) {
				panic(fmt.Sprintf(`otellimit: WithAttributes: %s has its own attribute %q: choose another key, such as "limiter"`, m.OTelName, attr.Key))
			}
		}
	}
	return func(s *settings) { s.attrs = append(s.attrs, attrs...) }
}
