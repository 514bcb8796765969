package compat

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/internal/tally"
	"github.com/ratelimit/ratelimit/metrics"
	"github.com/ratelimit/ratelimit/otellimit"
)

// The pages hold the names, help texts, types, labels, bounds and values.
func TestPrometheusAndOpenTelemetryServeTheSamePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		direct, exported := registry{prometheus.NewRegistry()}, registry{prometheus.NewRegistry()}
		exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(exported), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
		require.NoError(t, err)
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
		var limiters []*ratelimit.Limiter
		newLimiter := func(opts ...ratelimit.Option) *ratelimit.Limiter {
			l := ratelimit.New(append(opts, metrics.Register(direct), otellimit.Register(otellimit.WithMeterProvider(provider)),
				ratelimit.WithLogger(slog.New(slog.DiscardHandler)))...)
			limiters = append(limiters, l)
			return l
		}

		decideInEveryWay(t, newLimiter(ratelimit.WithMaxKeys(1000)))
		failToAuthenticate(newLimiter())
		loseTheStore(newLimiter)

		page := direct.page()
		assert.Equal(t, page, exported.page())
		for _, m := range tally.Metrics() {
			assert.Positive(t, direct.sums(t)[m.PrometheusName], "no call feeds %s", m.PrometheusName)
		}
		for _, line := range []string{
			`ratelimit_decisions_total{bucket="guesses",outcome="refused",reason="locked_out"} 1`,
			`ratelimit_decisions_total{bucket="bulk",outcome="refused",reason="shed"} 1`,
			`ratelimit_held_seconds_sum{bucket="play"} 0.25`,
			`ratelimit_near_limit_total{bucket="guesses"} 1`,
			`ratelimit_auth_errors_total 1`,
			`ratelimit_store_call_duration_seconds_count 4`,
			`ratelimit_store_errors_total 2`,
			`ratelimit_store_down 1`,
		} {
			assert.Contains(t, page, line+"\n")
		}
		runtime.KeepAlive(limiters)
	})
}

func (r registry) page() string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Body.String()
}

func decideInEveryWay(t *testing.T, l *ratelimit.Limiter) {
	t.Helper()
	play := l.Bucket("play", ratelimit.PerSecond(4).WithBurst(1)).For("k")
	trial := l.Bucket("trial", ratelimit.PerHour(1), ratelimit.Shadow()).For("k")
	bulk := l.Bucket("bulk", ratelimit.PerHour(2)).For("k").ShedBelow(0.5)
	guess := l.Bucket("guesses", ratelimit.PerHour(2), ratelimit.WarnAt(0.5), ratelimit.Lockout(time.Hour, time.Hour)).For("k")
	for _, draw := range []ratelimit.Draw{
		play, play, play.Cost(2), play.HoldUpTo(time.Second), trial, trial, bulk, bulk, guess, guess, guess, guess,
	} {
		_, err := l.Take(t.Context(), draw)
		require.NoError(t, err)
	}
	crowd := l.Bucket("crowd", ratelimit.PerHour(5))
	for i := range 2000 {
		crowd.Allow(strconv.Itoa(i))
	}
}

func failToAuthenticate(l *ratelimit.Limiter) {
	policy := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{}, errors.New("no database") })
	l.Enforce(policy).Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
}

// loseTheStore makes a call before an outage and one during it, on a limiter that falls back and on one that fails closed.
func loseTheStore(newLimiter func(...ratelimit.Option) *ratelimit.Limiter) {
	var working fakestore.Store
	var down atomic.Bool
	store := fakestore.Func(func(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
		if down.Load() {
			return errors.New("no store")
		}
		return working.Update(ctx, keys, change)
	})
	open := newLimiter(ratelimit.WithStore(store)).Bucket("send", ratelimit.PerHour(10))
	closed := newLimiter(ratelimit.WithStore(store), ratelimit.WithFailClosed()).Bucket("send", ratelimit.PerHour(10))
	for _, state := range []bool{false, true} {
		synctest.Wait() // or work in the background could meet the outage before a call does
		down.Store(state)
		open.Allow("k")
		closed.Allow("k")
	}
}
