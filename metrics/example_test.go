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

// newPrometheusLimiter returns a limiter that reports to Prometheus, and serves the metrics on mux.
func newPrometheusLimiter(mux *http.ServeMux) *ratelimit.Limiter {
	mux.Handle("GET /metrics", promhttp.Handler())
	return ratelimit.New(metrics.Register(prometheus.DefaultRegisterer))
}

func Example() {
	mux := http.NewServeMux()
	l := newPrometheusLimiter(mux)

	send := l.Bucket("send", ratelimit.PerHour(100))
	for range 101 {
		send.Allow("acme")
	}
	printDecisions(mux)
	// Output:
	// ratelimit_decisions_total{bucket="send",outcome="admitted",reason="none"} 100
	// ratelimit_decisions_total{bucket="send",outcome="refused",reason="exhausted"} 1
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
