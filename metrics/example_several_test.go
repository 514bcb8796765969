package metrics_test

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/metrics"
)

// A label tells apart two limiters that share a registry.
func ExampleRegister_severalLimiters() {
	reg := prometheus.NewRegistry()

	api := ratelimit.New(metrics.Register(prometheus.WrapRegistererWith(prometheus.Labels{"limiter": "api"}, reg)))
	login := ratelimit.New(metrics.Register(prometheus.WrapRegistererWith(prometheus.Labels{"limiter": "login"}, reg)))

	api.Bucket("ip", ratelimit.PerHour(100)).Allow("192.0.2.1")
	login.Bucket("ip", ratelimit.PerHour(5)).Allow("192.0.2.1")
	printDecisions(promhttp.HandlerFor(reg, promhttp.HandlerOpts{}))
	// Output:
	// ratelimit_decisions_total{bucket="ip",limiter="api",outcome="admitted",reason="none"} 1
	// ratelimit_decisions_total{bucket="ip",limiter="login",outcome="admitted",reason="none"} 1
}
