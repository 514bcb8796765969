package compat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/httprate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit/client"
)

// A peer puts another library's limit of count calls a period before a handler.
// All of them send X-RateLimit headers, and each means something else by its reset.
type peer func(t *testing.T, count int, period time.Duration, next http.Handler) http.Handler

var peers = map[string]peer{
	// The reset is the Unix time at which the window ends, rounded down. The calls of one
	// window go on counting in the next, less and less. Retry-After is a whole period.
	"httprate": func(_ *testing.T, count int, period time.Duration, next http.Handler) http.Handler {
		return httprate.LimitBy(count, period, httprate.Key("all"))(next)
	},
	// The reset is the seconds until a steady refill is complete. Retry-After is exact.
	"throttled": func(t *testing.T, count int, period time.Duration, next http.Handler) http.Handler {
		t.Helper()
		store, err := memstore.NewCtx(1)
		require.NoError(t, err)
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(count, period), MaxBurst: count - 1}
		limiter, err := throttled.NewGCRARateLimiterCtx(store, quota)
		require.NoError(t, err)
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter}).RateLimit(next)
	},
	// The reset is the Unix time, rounded down, one period after the window's first call.
	// There is no Retry-After.
	"ulule": func(_ *testing.T, count int, period time.Duration, next http.Handler) http.Handler {
		store := memory.NewStoreWithOptions(ulule.StoreOptions{}) // with no goroutine to clean up
		return stdlib.NewMiddleware(ulule.New(store, ulule.Rate{Limit: int64(count), Period: period})).Handler(next)
	},
}

// A peerServer counts the calls that a peer refuses.
type peerServer struct {
	limited  http.Handler
	refusals atomic.Int64
}

func newPeerServer(t *testing.T, p peer, count int, period time.Duration) *peerServer {
	t.Helper()
	s := new(peerServer)
	s.limited = p(t, count, period, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.refusals.Add(-1) }))
	return s
}

func (s *peerServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.refusals.Add(1) // taken back if the call reaches the handler
	s.limited.ServeHTTP(w, r)
}

// RoundTrip serves a call without a socket, 5 ms away, so that time can be fake.
func (s *peerServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	time.Sleep(5 * time.Millisecond)
	s.ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), r.Method, r.URL.String(), nil))
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	time.Sleep(5 * time.Millisecond)
	return w.Result(), nil
}

// getMany makes n calls from several goroutines, all of which must succeed, and returns how long that took.
func getMany(t *testing.T, tr *client.Transport, url string, goroutines int, n int64) time.Duration {
	t.Helper()
	var (
		wg      sync.WaitGroup
		started atomic.Int64
	)
	c, began := &http.Client{Transport: tr}, time.Now()
	for range goroutines {
		wg.Go(func() {
			for started.Add(1) <= n {
				if res, err := c.Get(url); assert.NoError(t, err) {
					assert.Equal(t, http.StatusOK, res.StatusCode)
					assert.NoError(t, res.Body.Close())
				}
			}
		})
	}
	wg.Wait()
	return time.Since(began)
}

// inFakeTime runs a test in fake time that is not on a whole second, where rounding would not show.
func inFakeTime(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(700 * time.Millisecond)
			test(t)
		})
	})
}

func TestTheClientWaitsOutAPeersRefusalAndThenPasses(t *testing.T) {
	for name, wait := range map[string]time.Duration{"httprate": time.Minute, "throttled": time.Second, "ulule": time.Minute} {
		inFakeTime(t, name, func(t *testing.T) {
			s := newPeerServer(t, peers[name], 1000, time.Minute)
			took := getMany(t, &client.Transport{Base: s}, "http://peer.test/", 1001, 1001)
			assert.EqualValues(t, 1, s.refusals.Load())
			assert.GreaterOrEqual(t, took, wait)
			assert.Less(t, took, wait+2*time.Second)
		})
	}
}

func TestThePacedClientKeepsToAPeersLimit(t *testing.T) {
	for _, c := range []struct {
		peer   string
		count  int
		period time.Duration
		slack  float64 // the most time that the job may take, against the least that the limit allows
	}{
		{"throttled", 100, time.Minute, 1.05},
		{"throttled", 10, time.Minute, 1.05},
		{"throttled", 20, time.Second, 1.05},
		{"ulule", 100, time.Minute, 1.05},
		{"ulule", 10, time.Minute, 1.05},
		{"ulule", 100, 10 * time.Second, 1.15},
		// After a full window httprate reports that the next has nothing left, so every other one is used.
		{"httprate", 100, 10 * time.Second, 2.05},
		{"httprate", 600, time.Minute, 2.05},
	} {
		inFakeTime(t, fmt.Sprintf("%s/%d per %v", c.peer, c.count, c.period), func(t *testing.T) {
			s := newPeerServer(t, peers[c.peer], c.count, c.period)
			took := getMany(t, &client.Transport{Base: s, Pace: true}, "http://peer.test/", 8, int64(11*c.count))
			ratio := float64(took) / float64(10*c.period)
			t.Logf("%.2f of the least time, %d refused", ratio, s.refusals.Load())
			assert.Less(t, ratio, c.slack)
			assert.Zero(t, s.refusals.Load())
		})
	}
}

// This test runs in real time, with the Date header of a real server.
func TestOverASocketThePacedClientIsSeldomRefusedByAPeer(t *testing.T) {
	t.Parallel()
	for name, p := range peers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newPeerServer(t, p, 10, 2*time.Second)
			srv := serve(t, s)
			getMany(t, &client.Transport{Base: srv.Client().Transport, Pace: true}, srv.URL, 8, 15)
			assert.LessOrEqual(t, s.refusals.Load(), int64(1), "httprate may refuse the first call of a window")
		})
	}
}
