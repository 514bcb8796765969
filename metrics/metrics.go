// Package metrics reports a limiter's activity to Prometheus. Pass [Register] to [ratelimit.New], and
// the registry gets these metrics:
//
//	ratelimit_decisions_total{bucket,outcome,reason}  draws, by outcome: admitted, refused or would_refuse
//	ratelimit_held_seconds{bucket}                    histogram of how long held draws waited
//	ratelimit_near_limit_total{bucket}                times that a key's usage reached the WarnAt threshold
//	ratelimit_keys{bucket}                            keys in this process's memory
//	ratelimit_forgotten_keys_total{bucket}            keys forgotten to stay within WithMaxKeys
//	ratelimit_auth_errors_total                       unexpected errors from Policy.Authenticate
//	ratelimit_store_call_duration_seconds             histogram of how long calls waited for the store
//	ratelimit_store_errors_total                      store calls that failed or timed out
//	ratelimit_store_fallbacks_total                   calls decided in memory during an outage
//	ratelimit_store_failed_closed_total               calls that failed with ErrUnavailable during an outage
//	ratelimit_store_down                              1 during an outage, otherwise 0
//
// Keys are never used as labels, so the number of series depends only on the number of buckets.
package metrics

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
)

// Register registers the metrics with reg, and returns the option that makes a limiter report to them.
// Pass the option to [ratelimit.New] or [ratelimit.PerIP]. Register panics if reg is nil, or if reg
// already has unrelated metrics with the same names.
//
// Several limiters may share a registry. The counts of buckets with the same name are then added
// together. To tell the limiters apart, give each a label with [prometheus.WrapRegistererWith]. The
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

// collectorIn returns the collector that an earlier call registered with reg, or else registers a new one.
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
