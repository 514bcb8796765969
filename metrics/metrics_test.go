package metrics_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/metrics"
)

// A registry checks each scrape against what its collectors describe.
type registry struct{ *prometheus.Registry }

func newRegistry() registry { return registry{prometheus.NewPedanticRegistry()} }

// limiter returns a limiter that reports to r, on a clock that stands still.
func (r registry) limiter(opts ...ratelimit.Option) *ratelimit.Limiter {
	return ratelimit.New(append([]ratelimit.Option{
		metrics.Register(r), ratelimit.WithClock(clock.NewMock()), ratelimit.WithLogger(slog.New(slog.DiscardHandler)),
	}, opts...)...)
}

// page returns what Prometheus would be sent.
func (r registry) page(t *testing.T) string {
	t.Helper()
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

type samples map[string]float64

// scrape returns the samples of a metric, by their labels as the page has them.
func (r registry) scrape(t *testing.T, metric string) samples {
	t.Helper()
	found := samples{}
	for line := range strings.Lines(r.page(t)) {
		if rest, ok := strings.CutPrefix(line, "ratelimit_"+metric); ok && rest[0] != '_' {
			space := strings.LastIndexByte(rest, ' ')
			value, err := strconv.ParseFloat(strings.TrimSpace(rest[space:]), 64)
			require.NoError(t, err)
			found[rest[:space]] = value
		}
	}
	return found
}

func (s samples) nonZero() samples {
	for labels, value := range s {
		if value == 0 {
			delete(s, labels)
		}
	}
	return s
}

func take(t *testing.T, l *ratelimit.Limiter, draws ...ratelimit.Draw) {
	t.Helper()
	_, err := l.Take(t.Context(), draws...)
	require.NoError(t, err)
}

func TestDecisionsAreCountedByBucketOutcomeAndReason(t *testing.T) {
	r := newRegistry()
	l := r.limiter()
	trial := l.Bucket("trial", ratelimit.PerMinute(1), ratelimit.Shadow())
	send := l.Bucket("send", ratelimit.PerMinute(3))

	for range 3 {
		take(t, l, trial.For("k"), send.For("k"))
	}
	take(t, l, trial.For("k").Cost(2))
	take(t, l, send.For("k"))
	take(t, l, send.For("k").ShedBelow(0.5))
	take(t, l, send.For("k").Cost(4))

	assert.Equal(t, samples{
		`{bucket="send",outcome="admitted",reason="none"}`:            3,
		`{bucket="send",outcome="refused",reason="exhausted"}`:        1,
		`{bucket="send",outcome="refused",reason="shed"}`:             1,
		`{bucket="send",outcome="refused",reason="never_fits"}`:       1,
		`{bucket="trial",outcome="admitted",reason="none"}`:           1,
		`{bucket="trial",outcome="would_refuse",reason="exhausted"}`:  2,
		`{bucket="trial",outcome="would_refuse",reason="never_fits"}`: 1,
	}, r.scrape(t, "decisions_total").nonZero())
}

func TestEveryReasonHasASeriesBeforeTheFirstRefusal(t *testing.T) {
	r := newRegistry()
	r.limiter().Bucket("send", ratelimit.PerMinute(3)).Allow("k")

	decisions := r.scrape(t, "decisions_total")
	for n := range 256 { // a reason that this package does not know would have no counter
		if reason := ratelimit.Reason(n); n > 0 && !strings.HasPrefix(reason.String(), "Reason(") {
			assert.Contains(t, decisions, `{bucket="send",outcome="refused",reason="`+reason.String()+`"}`)
		}
	}
	assert.Len(t, decisions, 9)
}

func TestLockoutsAndWarningsAreCounted(t *testing.T) {
	r := newRegistry()
	guesses := r.limiter().Bucket("guesses", ratelimit.PerMinute(2), ratelimit.WarnAt(0.5), ratelimit.Lockout(time.Hour, time.Hour))
	for range 4 {
		guesses.Allow("k")
	}

	assert.Equal(t, samples{
		`{bucket="guesses",outcome="admitted",reason="none"}`:      2,
		`{bucket="guesses",outcome="refused",reason="exhausted"}`:  1, // the breach that locks the key
		`{bucket="guesses",outcome="refused",reason="locked_out"}`: 1,
	}, r.scrape(t, "decisions_total").nonZero())
	assert.Equal(t, samples{`{bucket="guesses"}`: 1}, r.scrape(t, "near_limit_total"))
}

func TestACounterSaysWhenItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		r.limiter().Bucket("send", ratelimit.PerMinute(3))

		families, err := r.Gather()
		require.NoError(t, err)
		began := map[string]int64{}
		for _, f := range families {
			began[f.GetName()] = f.GetMetric()[0].GetCounter().GetCreatedTimestamp().GetSeconds()
		}
		assert.Equal(t, time.Now().Unix(), began["ratelimit_decisions_total"])
		assert.Equal(t, time.Now().Unix(), began["ratelimit_store_errors_total"])
	})
}

func TestOnlyHeldDrawsAddToTheTimeHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		l := ratelimit.New(metrics.Register(r))
		play := l.Bucket("play", ratelimit.PerSecond(4).WithBurst(1))

		for range 3 {
			take(t, l, play.For("k").HoldUpTo(time.Second))
		}

		assert.Equal(t, samples{`{bucket="play"}`: 2}, r.scrape(t, "held_seconds_count"))
		assert.Equal(t, samples{`{bucket="play"}`: 0.5}, r.scrape(t, "held_seconds_sum"))
	})
}

func TestEachKeyIsEitherStoredOrForgotten(t *testing.T) {
	r := newRegistry()
	ip := r.limiter(ratelimit.WithMaxKeys(1000)).Bucket("ip", ratelimit.PerMinute(5))
	for i := range 5000 {
		ip.Allow(strconv.Itoa(i))
	}

	require.LessOrEqual(t, ip.Len(), 1000)
	assert.Equal(t, samples{`{bucket="ip"}`: float64(ip.Len())}, r.scrape(t, "keys"))
	assert.Equal(t, samples{`{bucket="ip"}`: float64(5000 - ip.Len())}, r.scrape(t, "forgotten_keys_total"))
	runtime.KeepAlive(ip)
}

func TestBucketsOfOneNameAddUpAcrossLimiters(t *testing.T) {
	r := newRegistry()
	shared := metrics.Register(r)
	limiters := []*ratelimit.Limiter{r.limiter(), ratelimit.New(shared), ratelimit.New(shared)}
	for _, l := range limiters {
		l.Bucket("ip", ratelimit.PerHour(5)).Allow("k")
	}

	assert.Equal(t, samples{`{bucket="ip",outcome="admitted",reason="none"}`: 3}, r.scrape(t, "decisions_total").nonZero())
	assert.Equal(t, samples{`{bucket="ip"}`: 3}, r.scrape(t, "keys"))
	runtime.KeepAlive(limiters)
}

func TestLimitersMayShareAWrappedRegistry(t *testing.T) {
	r := newRegistry()
	for _, name := range []string{"api", "api", "login"} {
		wrapped := prometheus.WrapRegistererWith(prometheus.Labels{"limiter": name}, r)
		ratelimit.New(metrics.Register(wrapped)).Bucket("ip", ratelimit.PerHour(5)).Allow("k")
	}

	assert.Equal(t, samples{
		`{bucket="ip",limiter="api",outcome="admitted",reason="none"}`:   2,
		`{bucket="ip",limiter="login",outcome="admitted",reason="none"}`: 1,
	}, r.scrape(t, "decisions_total").nonZero())
}

func TestADroppedLimiterIsFreedAndItsCountsStay(t *testing.T) {
	r := newRegistry()
	option := metrics.Register(r)
	ratelimit.New(option).Bucket("ip", ratelimit.PerMinute(5)).Allow("k")

	runtime.GC()
	runtime.KeepAlive(option)

	assert.Empty(t, r.scrape(t, "keys"))
	assert.Equal(t, samples{`{bucket="ip",outcome="admitted",reason="none"}`: 1}, r.scrape(t, "decisions_total").nonZero())
}

func TestNoDecisionIsLostAmongManyBucketsGoroutinesAndScrapes(t *testing.T) {
	r := newRegistry()
	l := r.limiter()
	var wg sync.WaitGroup
	want := samples{}
	for i := range 50 {
		b := l.Bucket(strconv.Itoa(i), ratelimit.PerMinute(3))
		want[`{bucket="`+b.Name()+`",outcome="admitted",reason="none"}`] = 3
		want[`{bucket="`+b.Name()+`",outcome="refused",reason="exhausted"}`] = 5
		for range 8 {
			wg.Go(func() { b.Allow("k") })
		}
		r.page(t)
	}
	wg.Wait()

	assert.Equal(t, want, r.scrape(t, "decisions_total").nonZero())
	assert.Len(t, r.scrape(t, "keys"), 50)
	runtime.KeepAlive(l)
}

func TestEveryMetricPassesTheLinterAndShowsNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry()
		l := ratelimit.New(metrics.Register(r))
		b := l.Bucket(`a "b" \ {c}`, ratelimit.PerSecond(1))
		take(t, l, b.For("secret"))
		take(t, l, b.For("secret"))
		take(t, l, b.For("secret").HoldUpTo(time.Second))

		page := r.page(t)
		problems, err := promlint.New(strings.NewReader(page)).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)
		assert.Equal(t, 11, strings.Count(page, "# TYPE ratelimit_"))
		assert.Contains(t, page, `bucket="a \"b\" \\ {c}"`)
		assert.NotContains(t, page, "secret")
		runtime.KeepAlive(l)
	})
}

func TestRegisterPanicsAtOnceOnABadRegistry(t *testing.T) {
	assert.PanicsWithValue(t, "metrics: Register(nil): pass a registry, such as prometheus.DefaultRegisterer", func() { metrics.Register(nil) })

	r := newRegistry()
	r.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "ratelimit_keys"}))
	defer func() { assert.Regexp(t, "ratelimit_keys.*WrapRegistererWithPrefix", recover()) }()
	metrics.Register(r)
}
