package otellimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ratelimit/ratelimit"
)

// A sink is a ResponseWriter that costs next to nothing.
type sink http.Header

func (s sink) Header() http.Header       { return http.Header(s) }
func (sink) Write(p []byte) (int, error) { return len(p), nil }
func (sink) WriteHeader(int)             {}

var outcomes = []struct {
	name  string
	limit ratelimit.Limit
}{{"admitted", ratelimit.PerDay(1e9)}, {"refused", ratelimit.PerDay(1)}}

// middlewareCall returns a call of middleware that draws from n buckets, in a span that is not recording.
func middlewareCall(n int, limit ratelimit.Limit, opts ...ratelimit.Option) func() {
	l := ratelimit.New(opts...)
	rules := make([]ratelimit.Rule, n)
	for i := range rules {
		rules[i] = l.Bucket("b"+strconv.Itoa(i), limit).By(func(*http.Request) string { return "key" })
	}
	h := l.Middleware(rules...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	ctx, _ := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample())).Tracer("test").Start(context.Background(), "request")
	w, r := sink{}, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	return func() {
		clear(w)
		h.ServeHTTP(w, r)
	}
}

// BenchmarkOverhead times calls with metrics off and on in alternate short runs,
// so that a change in the machine's speed affects both, and reports the medians.
func BenchmarkOverhead(b *testing.B) {
	for _, o := range outcomes {
		for _, n := range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/buckets=%d", o.name, n), func(b *testing.B) {
				callOff, callOn := middlewareCall(n, o.limit), middlewareCall(n, o.limit, newSDK().option())
				var offs, ons []float64
				for b.Loop() {
					offs, ons = append(offs, nanosPerCall(callOff)), append(ons, nanosPerCall(callOn))
				}
				off, on := median(offs), median(ons)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(off, "ns/off")
				b.ReportMetric(on, "ns/on")
				b.ReportMetric(100*(on-off)/off, "%added")
			})
		}
	}
}

func nanosPerCall(call func()) float64 {
	const calls = 1000
	start := time.Now()
	for range calls {
		call()
	}
	return float64(time.Since(start)) / calls
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
