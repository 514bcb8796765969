package metrics_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// timeout is long enough that a busy machine does not pass for an outage.
const timeout = 500 * time.Millisecond

func (r registry) sharedBucket(server *redistest.Server, opts ...ratelimit.Option) *ratelimit.Bucket {
	store := ratelimit.WithStore(redisstore.New(server.Client(), redisstore.WithTimeout(timeout)))
	return r.limiter(append(opts, store)...).Bucket("send", ratelimit.PerSecond(1e6))
}

type storeMetrics struct{ calls, errors, fallbacks, down int }

func (r registry) store(t *testing.T) storeMetrics {
	t.Helper()
	read := func(metric string) int {
		found := r.scrape(t, "store_"+metric)
		require.Contains(t, found, "", metric)
		return int(found[""])
	}
	return storeMetrics{read("call_duration_seconds_count"), read("errors_total"), read("fallbacks_total"), read("down")}
}

func (r registry) awaitStore(t *testing.T, b *ratelimit.Bucket) {
	t.Helper()
	redistest.Await(t, "the outage to end", func() bool { return b.Allow("k") && r.store(t).down == 0 })
}

func TestAnOutageShowsFromItsFirstCallToItsEnd(t *testing.T) {
	outages := map[string]func(*redistest.Server) (end func()){
		"frozen": (*redistest.Server).Freeze,
		"killed": func(s *redistest.Server) func() { s.Kill(); return s.Restart },
	}
	for _, program := range []string{redistest.Redis, redistest.Valkey} {
		for name, begin := range outages {
			t.Run(program+"/"+name, func(t *testing.T) {
				r, server := newRegistry(), redistest.Start(t, program)
				send := r.sharedBucket(server)
				for range 3 {
					send.Allow("k")
				}
				assert.Equal(t, storeMetrics{calls: 3}, r.store(t))

				end := begin(server)
				for range 5 {
					send.Allow("k")
				}
				assert.Equal(t, storeMetrics{calls: 4, errors: 1, fallbacks: 5, down: 1}, r.store(t))
				assert.Equal(t, samples{`{bucket="send",outcome="admitted",reason="none"}`: 8}, r.scrape(t, "decisions_total").nonZero())
				if name == "frozen" {
					assert.GreaterOrEqual(t, r.scrape(t, "store_call_duration_seconds_sum")[""], timeout.Seconds())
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

func TestTheStoreIsDownWhileAnyLimiterFindsItSo(t *testing.T) {
	r, one, other := newRegistry(), redistest.Start(t, redistest.Redis), redistest.Start(t, redistest.Redis)
	failing, working := r.sharedBucket(one, ratelimit.WithFailClosed()), r.sharedBucket(other)

	one.Kill()
	assert.False(t, failing.Allow("k"))
	assert.True(t, working.Allow("k"))
	assert.Equal(t, storeMetrics{calls: 2, errors: 1, down: 1}, r.store(t))
	assert.Equal(t, samples{"": 1}, r.scrape(t, "store_failed_closed_total"))

	one.Restart()
	r.awaitStore(t, failing)
	runtime.KeepAlive(failing)
}
