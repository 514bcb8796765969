// Package otellimit reports what a limiter does to OpenTelemetry. Its metrics are:
//
//	ratelimit.decisions{bucket,outcome,reason}  draws that were admitted, refused or would_refuse
//	ratelimit.held{bucket}                      histogram of the time that held draws waited
//	ratelimit.near_limit{bucket}                times that a key reached the share of WarnAt
//	ratelimit.keys{bucket}                      keys in this process's memory
//	ratelimit.forgotten_keys{bucket}            keys forgotten at the bound
//	ratelimit.auth.errors                       requests for which Policy.Authenticate broke
//	ratelimit.store.call.duration               histogram of the waits for the shared store
//	ratelimit.store.errors                      those waits that ended in an error
//	ratelimit.store.fallbacks                   calls decided in memory instead
//	ratelimit.store.failed_closed               calls not decided, with WithFailClosed
//	ratelimit.store.down                        1 during an outage, else 0
//
// OpenTelemetry's Prometheus exporter gives them the names that they have in package metrics.
//
// The span in a call's context gets an event for a refusal or a hold: ratelimit.refused,
// ratelimit.would_refuse or ratelimit.held. The package starts no span of its own, so it
// needs no tracer provider.
//
// No key, and no error's text, becomes an attribute.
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

// Register returns the option that reports a limiter to OpenTelemetry. By default the metrics go
// to the global meter provider, which may be set later. If the provider rejects an
// instrument, the error goes to [otel.Handle].
//
// Limiters may share a provider, and buckets of the same name then add up. To tell
// them apart, use [WithAttributes]. The provider does not keep a limiter from being
// garbage collected.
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

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	if provider == nil {
		panic("otellimit: WithMeterProvider(nil): leave the option out to use the global provider")
	}
	return func(s *settings) { s.provider = provider }
}

// WithAttributes adds attrs to all of a limiter's metrics and span events. It panics
// if one has a key that the metrics use themselves, such as "bucket".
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
