package ratelimit_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestHeldCallsAreServedInOrderAndTheHoldBoundsTheirNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		k := l.Bucket("b", ratelimit.PerSecond(10).WithBurst(1)).For("k").HoldUpTo(500 * time.Millisecond)
		start, took := time.Now(), make([]time.Duration, 9)
		var wg sync.WaitGroup
		for i := range took {
			wg.Go(func() {
				d, _ := l.Take(t.Context(), k)
				assert.Equal(t, i < 6, d.Allowed)
				took[i] = time.Since(start) / time.Millisecond
			})
			synctest.Wait()
		}
		wg.Wait()
		assert.Equal(t, []time.Duration{0, 100, 200, 300, 400, 500, 0, 0, 0}, took)
	})
}

func TestACancelledHoldReturnsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		b := l.Bucket("b", ratelimit.PerSecond(1))
		start := time.Now()
		require.True(t, b.Allow("k"))
		time.Sleep(600 * time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		_, err := l.Take(ctx, b.For("k").HoldUpTo(time.Second))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 700*time.Millisecond, time.Since(start))
		time.Sleep(300 * time.Millisecond)
		assert.True(t, b.Allow("k"))
	})
}

func TestADrawWaitsAsLongAsItsContextAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		k := l.Bucket("b", ratelimit.PerDay(1)).For("k").HoldUpTo(ratelimit.Forever)
		start := time.Now()
		for range 3 {
			d, err := l.Take(t.Context(), k)
			require.NoError(t, err)
			require.True(t, d.Allowed)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour-1)
		defer cancel()
		d, err := l.Take(ctx, k)
		require.NoError(t, err)
		assert.Equal(t, 24*time.Hour, d.RetryAfter, "refused at once, as the deadline comes first")
		assert.Equal(t, 48*time.Hour, time.Since(start))
	})
}

func TestAHoldFollowsAnInjectedClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		k := g.Bucket("b", ratelimit.PerHour(1)).For("k").HoldUpTo(time.Hour)
		g.take(k)
		var done atomic.Bool
		go func() { done.Store(g.take(k).Held == time.Hour) }()
		synctest.Wait()
		g.clock.Add(time.Hour - 1)
		assert.False(t, done.Load())
		g.clock.Add(1)
		assert.True(t, done.Load())
	})
}

func TestMiddlewareShedsAndHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		b := l.Bucket("b", ratelimit.PerSecond(5))
		h := l.Middleware(func(r *http.Request) ratelimit.Draw {
			if r.URL.Path == "/prefetch" {
				return b.For().ShedBelow(0.4)
			}
			return b.For().HoldUpTo(500 * time.Millisecond)
		})(ok)
		start := time.Now()
		assert.Equal(t, []int{200, 200, 200, 429}, statuses(4, func() answer { return serve(h, request("GET /prefetch", "")) }))
		assert.Equal(t, []int{200, 200, 200}, statuses(3, func() answer { return get(h) }))
		assert.Equal(t, 200*time.Millisecond, time.Since(start))
	})
}

// overload has 120 viewers a second ask for one play and two prefetches, for five
// minutes, against a ceiling of 180 tickets a second.
func overload(t *testing.T, graceful bool) (tickets, playsRefused int64) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		play := l.Bucket("playback", ratelimit.PerMinute(10_800)).For("acme")
		prefetch := play
		if graceful {
			play, prefetch = play.HoldUpTo(500*time.Millisecond), prefetch.ShedBelow(0.20)
		}
		random := rand.New(rand.NewPCG(1, 2))
		arrivals := make([]time.Duration, 120*300)
		for i := range arrivals {
			arrivals[i] = time.Duration(random.Int64N(int64(5 * time.Minute)))
		}
		slices.Sort(arrivals)

		var wg sync.WaitGroup
		start := time.Now()
		for _, at := range arrivals {
			time.Sleep(at - time.Since(start))
			wg.Go(func() {
				decisions, _ := l.TakeBatch(t.Context(), play, prefetch, prefetch)
				for i, d := range decisions {
					if d.Allowed {
						atomic.AddInt64(&tickets, 1)
					} else if i == 0 {
						atomic.AddInt64(&playsRefused, 1)
					}
				}
			})
		}
		wg.Wait()
	})
	return tickets, playsRefused
}

func TestAtTwiceTheCeilingSheddingAndHoldingLoseNoPlay(t *testing.T) {
	tickets, refused := overload(t, true)
	t.Logf("with shedding and holding: %d tickets, %d plays refused", tickets, refused)
	assert.Zero(t, refused)
	assert.InEpsilon(t, 62_640, tickets, 0.001)

	tickets, refused = overload(t, false)
	t.Logf("with neither: %d tickets, %d plays refused", tickets, refused)
	assert.Greater(t, refused, int64(5000))
}

func TestWaitReturnsNilOnlyForACallThatWasAdmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		k := l.Bucket("b", ratelimit.PerMinute(1)).For("k")
		start := time.Now()
		require.NoError(t, l.Wait(t.Context(), k))
		require.NoError(t, l.Wait(t.Context(), k))
		soon, cancel := context.WithTimeout(t.Context(), 59*time.Second)
		defer cancel()
		require.ErrorIs(t, l.Wait(soon, k), context.DeadlineExceeded)
		require.ErrorContains(t, l.Wait(soon, k.Cost(2)), "never_fits")
		assert.Equal(t, time.Minute, time.Since(start))
	})
}
