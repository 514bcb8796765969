package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/metrics"
)

func ExampleRegister() {
	mux := http.NewServeMux()

	l := ratelimit.New(metrics.Register(prometheus.DefaultRegisterer))
	mux.Handle("GET /metrics", promhttp.Handler())

	send := l.Bucket("send", ratelimit.PerHour(2))
	for range 3 {
		send.Allow("key-1")
	}
	printDecisions(mux)
	// Output:
	// ratelimit_decisions_total{bucket="send",outcome="admitted",reason="none"} 2
	// ratelimit_decisions_total{bucket="send",outcome="refused",reason="exhausted"} 1
}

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

// printDecisions scrapes h, and prints the counts of decisions that are not 0.
func printDecisions(h http.Handler) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "ratelimit_decisions_total") && !strings.HasSuffix(line, " 0\n") {
			fmt.Print(line)
		}
	}
}
