package otellimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/otellimit"
)

// An sdk is the real OpenTelemetry SDK, with what it records at hand.
type sdk struct {
	reader *sdkmetric.ManualReader
	meters *sdkmetric.MeterProvider
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
}

func newSDK(opts ...sdkmetric.ManualReaderOption) sdk {
	reader, spans := sdkmetric.NewManualReader(opts...), tracetest.NewSpanRecorder()
	return sdk{
		reader, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
		spans, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test"),
	}
}

func (s sdk) option(attrs ...attribute.KeyValue) ratelimit.Option {
	return otellimit.Register(otellimit.WithMeterProvider(s.meters), otellimit.WithAttributes(attrs...))
}

// stillLimiter returns a limiter whose clock stands still.
func stillLimiter(opts ...ratelimit.Option) *ratelimit.Limiter {
	return ratelimit.New(append(opts, ratelimit.WithClock(clock.NewMock()), ratelimit.WithLogger(slog.New(slog.DiscardHandler)))...)
}

// brokenStore is the option for a store whose errors quote a key.
func brokenStore() ratelimit.Option {
	return ratelimit.WithStore(fakestore.Func(func(context.Context, []string, func(time.Time, [][]byte) []ratelimit.Write) error {
		return errors.New("cannot write secret")
	}))
}

// collect returns the metrics by name.
func (s sdk) collect(t *testing.T) map[string]metricdata.Aggregation {
	t.Helper()
	var all metricdata.ResourceMetrics
	require.NoError(t, s.reader.Collect(t.Context(), &all))
	found := map[string]metricdata.Aggregation{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			found[m.Name] = m.Data
		}
	}
	return found
}

type counts map[string]int64

// counts returns the series of a counter that are not 0, by their attributes.
func (s sdk) counts(t *testing.T, name string) counts {
	t.Helper()
	found := counts{}
	sum, _ := s.collect(t)["ratelimit."+name].(metricdata.Sum[int64])
	for _, p := range sum.DataPoints {
		if p.Value != 0 {
			found[p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Value
		}
	}
	return found
}

// events returns the events of each span that has ended, as text.
func (s sdk) events() [][]string {
	var all [][]string
	for _, span := range s.spans.Ended() {
		events := []string{}
		for _, e := range span.Events() {
			attrs := attribute.NewSet(e.Attributes...)
			events = append(events, e.Name+" "+attrs.Encoded(attribute.DefaultEncoder()))
		}
		all = append(all, events)
	}
	return all
}

// take makes a call in a span of its own.
func (s sdk) take(t *testing.T, l *ratelimit.Limiter, draws ...ratelimit.Draw) {
	t.Helper()
	ctx, span := s.tracer.Start(t.Context(), "call")
	defer span.End()
	_, err := l.Take(ctx, draws...)
	require.NoError(t, err)
}

// traced runs each request in a span, as tracing middleware does.
func (s sdk) traced(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, span := s.tracer.Start(r.Context(), "request")
		defer span.End()
		h.ServeHTTP(w, r.WithContext(ctx))
	})
}

func TestARefusedRequestShowsInTheMetricsAndOnItsSpan(t *testing.T) {
	s := newSDK()
	l := stillLimiter(s.option())
	limited := l.Middleware(l.Bucket("ip", ratelimit.PerMinute(1)).By(l.ClientIP))
	server := httptest.NewServer(s.traced(limited(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))))
	defer server.Close()

	for _, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		resp, err := server.Client().Get(server.URL)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, want, resp.StatusCode)
	}
	server.Close() // waits for the spans to end

	assert.Equal(t, counts{"bucket=ip,outcome=admitted,reason=none": 1, "bucket=ip,outcome=refused,reason=exhausted": 1}, s.counts(t, "decisions"))
	require.Equal(t, [][]string{{}, {"ratelimit.refused ratelimit.bucket=ip,ratelimit.cost=1,ratelimit.reason=exhausted"}}, s.events())
	assert.Equal(t, codes.Unset, s.spans.Ended()[1].Status().Code)
}

func TestASpanTellsAShadowsRefusalFromARealOne(t *testing.T) {
	s := newSDK()
	l := stillLimiter(s.option(attribute.String("limiter", "login")))
	trial := l.Bucket("trial", ratelimit.PerMinute(1), ratelimit.Shadow())
	guesses := l.Bucket("guesses", ratelimit.PerMinute(2), ratelimit.WarnAt(0.5), ratelimit.Lockout(time.Hour, time.Hour))

	s.take(t, l, trial.For("k").Cost(2), guesses.For("k").Cost(2))
	s.take(t, l, guesses.For("k"))
	s.take(t, l, guesses.For("k"))

	assert.Equal(t, [][]string{
		{"ratelimit.would_refuse limiter=login,ratelimit.bucket=trial,ratelimit.cost=2,ratelimit.reason=never_fits"},
		{"ratelimit.refused limiter=login,ratelimit.bucket=guesses,ratelimit.cost=1,ratelimit.reason=exhausted"},
		{"ratelimit.refused limiter=login,ratelimit.bucket=guesses,ratelimit.cost=1,ratelimit.reason=locked_out"},
	}, s.events())
	assert.Equal(t, counts{"bucket=guesses,limiter=login": 1}, s.counts(t, "near_limit"))
}

func TestAHoldIsOnItsSpanAndLeadsThereFromTheHistogram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK()
		l := ratelimit.New(s.option())
		play := l.Bucket("play", ratelimit.PerSecond(4).WithBurst(1)).For("k").HoldUpTo(time.Second)

		s.take(t, l, play)
		s.take(t, l, play)

		require.Equal(t, [][]string{{}, {"ratelimit.held ratelimit.bucket=play,ratelimit.cost=1,ratelimit.held_seconds=0.25"}}, s.events())
		held := s.collect(t)["ratelimit.held"].(metricdata.Histogram[float64]).DataPoints[0]
		assert.Equal(t, []uint64{0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0}, held.BucketCounts)
		require.Len(t, held.Exemplars, 1)
		assert.Equal(t, s.spans.Ended()[1].SpanContext().SpanID(), trace.SpanID(held.Exemplars[0].SpanID))
	})
}

func TestNoKeyAndNoErrorTextIsReported(t *testing.T) {
	s := newSDK()
	l := stillLimiter(s.option(), brokenStore())
	send := l.Bucket("send", ratelimit.PerMinute(1))
	s.take(t, l, send.For("secret").Cost(2))
	s.take(t, l, send.For("secret"))
	policy := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) {
		return ratelimit.Caller{}, errors.New("cannot look up secret")
	})
	h := stillLimiter(s.option()).Enforce(policy).Handler(http.NotFoundHandler())
	s.traced(h).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))

	assert.Equal(t, counts{"": 1}, s.counts(t, "auth.errors"))
	assert.Equal(t, counts{"": 1}, s.counts(t, "store.errors"))
	assert.NotContains(t, fmt.Sprint(s.collect(t), tracetest.SpanStubsFromReadOnlySpans(s.spans.Ended())), "secret")
}

func TestLimitersAddUpUnlessTheirAttributesDiffer(t *testing.T) {
	s := newSDK()
	limiters := []*ratelimit.Limiter{
		stillLimiter(s.option(), brokenStore()), stillLimiter(s.option(), brokenStore()), stillLimiter(s.option()),
		stillLimiter(s.option(attribute.String("limiter", "login"))), stillLimiter(newSDK().option()),
	}
	for _, l := range limiters {
		l.Bucket("ip", ratelimit.PerHour(5)).Allow("k")
	}

	assert.Equal(t, counts{
		"bucket=ip,outcome=admitted,reason=none":               3,
		"bucket=ip,limiter=login,outcome=admitted,reason=none": 1,
	}, s.counts(t, "decisions"))
	assert.Equal(t, counts{"bucket=ip": 3, "bucket=ip,limiter=login": 1}, s.counts(t, "keys"))
	assert.Equal(t, counts{"": 1}, s.counts(t, "store.down"))
	runtime.KeepAlive(limiters)
}

func TestTheGlobalProviderMayBeSetBetweenTwoLimiters(t *testing.T) {
	// Only the first global provider of a process takes over from the placeholder.
	if os.Getenv("OTELLIMIT_TEST") != t.Name() {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "OTELLIMIT_TEST="+t.Name())
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	s := newSDK()
	early := stillLimiter(otellimit.Register(), brokenStore()).Bucket("ip", ratelimit.PerHour(5))
	early.Allow("k")
	otel.SetMeterProvider(s.meters)
	late := stillLimiter(otellimit.Register(), brokenStore()).Bucket("ip", ratelimit.PerHour(5))
	late.Allow("k")

	assert.Equal(t, counts{"bucket=ip,outcome=admitted,reason=none": 2}, s.counts(t, "decisions"))
	assert.Equal(t, counts{"": 1}, s.counts(t, "store.down"))
	runtime.KeepAlive(early)
	runtime.KeepAlive(late)
}

func TestADroppedLimiterIsFreedAndItsCountsStay(t *testing.T) {
	s := newSDK()
	option := s.option()
	l := stillLimiter(option)
	l.Bucket("ip", ratelimit.PerMinute(5)).Allow("k")
	ref := weak.Make(l)

	runtime.GC()
	runtime.KeepAlive(option)

	assert.Nil(t, ref.Value())
	assert.Empty(t, s.counts(t, "keys"))
	assert.Equal(t, counts{"bucket=ip,outcome=admitted,reason=none": 1}, s.counts(t, "decisions"))
}

func TestADroppedProviderIsFreed(t *testing.T) {
	s := newSDK()
	stillLimiter(s.option()).Bucket("ip", ratelimit.PerMinute(5)).Allow("k")
	ref := weak.Make(s.meters)

	for i := 0; i < 1000 && ref.Value() != nil; i++ {
		runtime.GC()
		runtime.Gosched() // lets the limiter's cleanups run
	}
	assert.Nil(t, ref.Value())
}

func TestNoDecisionIsLostAmongDeltaCollections(t *testing.T) {
	s := newSDK(sdkmetric.WithTemporalitySelector(sdkmetric.DeltaTemporalitySelector))
	got, want := counts{}, counts{}
	collect := func() {
		for series, n := range s.counts(t, "decisions") {
			got[series] += n
		}
	}
	l := stillLimiter(s.option())
	var wg sync.WaitGroup
	for i := range 20 {
		b := l.Bucket(strconv.Itoa(i), ratelimit.PerMinute(3))
		want["bucket="+b.Name()+",outcome=admitted,reason=none"] = 3
		want["bucket="+b.Name()+",outcome=refused,reason=exhausted"] = 5
		for range 8 {
			wg.Go(func() { b.Allow("k") })
		}
		collect()
	}
	wg.Wait()
	collect()

	assert.Equal(t, want, got)
}

// An oddProvider has a meter that == panics on.
type oddProvider struct{ noop.MeterProvider }

func (oddProvider) Meter(string, ...metric.MeterOption) metric.Meter {
	return struct {
		noop.Meter
		_ []int
	}{}
}

func TestAMeterNeedNotBeComparable(t *testing.T) {
	first := otellimit.Register(otellimit.WithMeterProvider(oddProvider{}))
	assert.NotPanics(t, func() { otellimit.Register(otellimit.WithMeterProvider(oddProvider{})) })
	runtime.KeepAlive(first)
}

func TestMistakesInSetUpPanicWithAdvice(t *testing.T) {
	assert.PanicsWithValue(t, "otellimit: Register: an Option is nil: leave it out", func() { otellimit.Register(nil) })
	assert.PanicsWithValue(t, "otellimit: WithMeterProvider(nil): leave the option out to use the global provider",
		func() { otellimit.WithMeterProvider(nil) })
	assert.PanicsWithValue(t, `otellimit: WithAttributes: ratelimit.decisions has its own attribute "bucket": choose another key, such as "limiter"`,
		func() { otellimit.WithAttributes(attribute.String("bucket", "b")) })
}
