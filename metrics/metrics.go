// Package metrics reports what a limiter does to Prometheus:
//
//	ratelimit_decisions_total{bucket,outcome,reason}  draws that were admitted, refused or would_refuse
//	ratelimit_held_seconds{bucket}                    histogram of the time that held draws waited
//	ratelimit_near_limit_total{bucket}                times that a key reached the share of WarnAt
//	ratelimit_keys{bucket}                            keys in this process's memory
//	ratelimit_forgotten_keys_total{bucket}            keys forgotten at the bound
//	ratelimit_auth_errors_total                       requests for which Policy.Authenticate broke
//	ratelimit_store_call_duration_seconds             histogram of the waits for the shared store
//	ratelimit_store_errors_total                      those waits that ended in an error
//	ratelimit_store_fallbacks_total                   calls decided in memory instead
//	ratelimit_store_failed_closed_total               calls not decided, with WithFailClosed
//	ratelimit_store_down                              1 during an outage, else 0
//
// No key becomes a label.
package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// Register returns the option that reports a limiter to reg. It panics if reg
// has other metrics of the same names.
//
// Limiters may share a registry, and buckets of the same name then add up. To tell
// them apart, give each limiter a label with [prometheus.WrapRegistererWith]. The
// registry does not keep a limiter from being garbage collected.
func Register(reg prometheus.Registerer) ratelimit.Option {
	if reg == nil {
		panic("metrics: Register(nil): pass a registry, such as prometheus.DefaultRegisterer")
	}
	c, err := collectorIn(reg)
	if err != nil {
		panic("metrics: Register: " + err.Error() + ": give all limiters in a registry the same label names, or rename with prometheus.WrapRegistererWithPrefix")
	}
	o := c.tally.NewObserver()
	return ratelimit.WithObserver(func(e ratelimit.Event) { o.Observe(&e) })
}

// collectorIn returns the collector that reg has, or else registers a new one.
func collectorIn(reg prometheus.Registerer) (*collector, error) {
	c := newCollector()
	err := reg.Register(c)
	if already, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if existing, ok := already.ExistingCollector.(*collector); ok {
			return existing, nil
		}
	}
	return c, err
}
