package compat

import (
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/metrics"
	"github.com/ratelimit/ratelimit/redisstore"
)

// storeTimeout is long enough that a busy machine does not pass for an outage.
const storeTimeout = 500 * time.Millisecond

type registry struct{ *prometheus.Registry }

func (r registry) sharedBucket(t *testing.T, server *servertest.Server, opts ...ratelimit.Option) *ratelimit.Bucket {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = client.Close() })
	opts = append(opts, metrics.Register(r), ratelimit.WithLogger(slog.New(slog.DiscardHandler)),
		ratelimit.WithStore(redisstore.New(client, redisstore.WithTimeout(storeTimeout))))
	return ratelimit.New(opts...).Bucket("send", ratelimit.PerSecond(1e6))
}

// sums returns the sum of each metric's series. A histogram gives its count and its sum.
func (r registry) sums(t *testing.T) map[string]float64 {
	t.Helper()
	families, err := r.Gather()
	require.NoError(t, err)
	sums := map[string]float64{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			sums[f.GetName()] += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			sums[f.GetName()+"_sum"] += m.GetHistogram().GetSampleSum()
		}
	}
	return sums
}

type storeMetrics struct{ calls, errors, fallbacks, down int }

func (r registry) store(t *testing.T) storeMetrics {
	t.Helper()
	sums := r.sums(t)
	read := func(metric string) int {
		require.Contains(t, sums, "ratelimit_store_"+metric)
		return int(sums["ratelimit_store_"+metric])
	}
	return storeMetrics{read("call_duration_seconds"), read("errors_total"), read("fallbacks_total"), read("down")}
}

func (r registry) awaitStore(t *testing.T, b *ratelimit.Bucket) {
	t.Helper()
	servertest.Await(t, "the outage to end", func() bool { return b.Allow("k") && r.store(t).down == 0 })
}

func TestInMetricsAnOutageShowsFromItsFirstCallToItsEnd(t *testing.T) {
	outages := map[string]func(*servertest.Server) (end func()){
		"frozen": (*servertest.Server).Freeze,
		"killed": func(s *servertest.Server) func() { s.Kill(); return s.Restart },
	}
	for _, program := range []string{servertest.Redis, servertest.Valkey} {
		for name, begin := range outages {
			t.Run(program+"/"+name, func(t *testing.T) {
				r, server := registry{prometheus.NewRegistry()}, servertest.Start(t, program, nil)
				send := r.sharedBucket(t, server)
				for range 3 {
					send.Allow("k")
				}
				assert.Equal(t, storeMetrics{calls: 3}, r.store(t))

				end := begin(server)
				for range 5 {
					send.Allow("k")
				}
				assert.Equal(t, storeMetrics{calls: 4, errors: 1, fallbacks: 5, down: 1}, r.store(t))
				assert.InDelta(t, 8, r.sums(t)["ratelimit_decisions_total"], 0)
				if name == "frozen" {
					assert.GreaterOrEqual(t, r.sums(t)["ratelimit_store_call_duration_seconds_sum"], storeTimeout.Seconds())
				}

				end()
				r.awaitStore(t, send)
				want := r.store(t)
				want.calls++
				send.Allow("k")
				assert.Equal(t, want, r.store(t))
			})
		}
	}
}

func TestInMetricsTheStoreIsDownWhileAnyLimiterFindsItSo(t *testing.T) {
	r, one, other := registry{prometheus.NewRegistry()}, servertest.Start(t, servertest.Redis, nil), servertest.Start(t, servertest.Redis, nil)
	failing, working := r.sharedBucket(t, one, ratelimit.WithFailClosed()), r.sharedBucket(t, other)

	one.Kill()
	assert.False(t, failing.Allow("k"))
	assert.True(t, working.Allow("k"))
	assert.Equal(t, storeMetrics{calls: 2, errors: 1, down: 1}, r.store(t))
	assert.InDelta(t, 1, r.sums(t)["ratelimit_store_failed_closed_total"], 0)

	one.Restart()
	r.awaitStore(t, failing)
	runtime.KeepAlive(failing)
}
