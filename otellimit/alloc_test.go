//go:build !race

// The race detector makes a sync.Pool drop values at random, so allocations are
// counted only without it.

package otellimit_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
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

func TestMetricsAddNoAllocation(t *testing.T) {
	for _, o := range outcomes {
		for _, n := range []int{1, 3, 20} {
			off := testing.AllocsPerRun(100, middlewareCall(n, o.limit))
			on := testing.AllocsPerRun(100, middlewareCall(n, o.limit, newSDK().option()))
			assert.Equal(t, int(off), int(on), "%s, %d buckets", o.name, n)
		}
	}
}

func TestTimingTheStoreAddsNoAllocation(t *testing.T) {
	limit := ratelimit.PerDay(1e9)
	off := testing.AllocsPerRun(100, middlewareCall(1, limit, ratelimit.WithStore(&fakestore.Store{})))
	on := testing.AllocsPerRun(100, middlewareCall(1, limit, ratelimit.WithStore(&fakestore.Store{}), newSDK().option()))
	assert.Equal(t, int(off), int(on))
}
