package fleet_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

// A rig is a store that a test can take down or slow, in fake time.
type rig struct {
	*testing.T
	store   fakestore.Store
	down    atomic.Bool
	delay   atomic.Int64
	updates atomic.Int64 // that reached a count
	events  [ratelimit.EventStoreUp + 1]atomic.Int64
}

func onRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(&rig{T: t})
		time.Sleep(5 * time.Second) // for what is still on its way
	})
}

func (r *rig) update(ctx context.Context, keys []string, change change) error {
	if r.down.Load() {
		return errRefused
	}
	if time.Sleep(time.Duration(r.delay.Load())); !strings.Contains(keys[0], "}#") {
		r.updates.Add(1)
	}
	return r.store.Update(ctx, keys, change)
}

func (r *rig) server(opts ...ratelimit.Option) *ratelimit.Limiter {
	count := ratelimit.WithObserver(func(e ratelimit.Event) { r.events[e.Kind].Add(1) })
	return ratelimit.New(append(opts, ratelimit.WithStore(fakestore.Func(r.update)), quiet, count)...)
}

// fleet returns the same bucket on n servers that have all seen its key "k", and each other.
func (r *rig) fleet(n int, limit ratelimit.Limit, opts ...ratelimit.BucketOption) (all []*ratelimit.Bucket) {
	for range n {
		l := r.server()
		b := l.Bucket("b", limit, opts...)
		_, err := l.Take(r.Context(), b.For("k").Cost(0))
		require.NoError(r, err)
		all = append(all, b)
	}
	time.Sleep(time.Second)
	return all
}

// stored returns what the store says that a key of the bucket "b" has used.
func (r *rig) stored(limit ratelimit.Limit, key string) int {
	l := r.server()
	d, err := l.Peek(r.Context(), l.Bucket("b", limit, ratelimit.InOutage(ratelimit.OutageFail)).For(key))
	require.NoError(r, err)
	return d.Quotas()[0].Used
}

func (r *rig) mend() {
	r.down.Store(false)
	time.Sleep(time.Second)
}

func passing(n int, b *ratelimit.Bucket, key string) (passed int) {
	for range n {
		if b.Allow(key) {
			passed++
		}
	}
	return passed
}

func TestWhatEachServerAllowsInAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		limit ratelimit.Limit
		mode  ratelimit.OutageMode
		each  int
	}{
		"a rate stays whole":         {limit: ratelimit.PerMinute(100), each: 100},
		"a quota is split":           {limit: ratelimit.PerDay(100), each: 25},
		"so is a window":             {limit: ratelimit.PerDay(100).FixedWindow(), each: 25},
		"and a rate with a reserve":  {limit: ratelimit.PerMinute(100).WithBurst(200), each: 50},
		"a share is rounded up":      {limit: ratelimit.PerDay(101), each: 26},
		"each gets a token":          {limit: ratelimit.PerDay(2), each: 1},
		"a rate may be split":        {limit: ratelimit.PerMinute(100), mode: ratelimit.OutageSplit, each: 25},
		"a quota may stay whole":     {limit: ratelimit.PerDay(100), mode: ratelimit.OutageWhole, each: 100},
		"a bucket may refuse it all": {limit: ratelimit.PerDay(100), mode: ratelimit.OutageFail},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				var opts []ratelimit.BucketOption
				if c.mode != 0 {
					opts = append(opts, ratelimit.InOutage(c.mode))
				}
				servers := r.fleet(4, c.limit, opts...)
				r.down.Store(true)
				for _, b := range servers {
					assert.Equal(r, []int{c.each, c.each}, []int{passing(300, b, "k"), passing(300, b, "unseen")})
				}
			})
		})
	}
}

func TestTheRefillIsSplitTooAndAStatedWaitHolds(t *testing.T) {
	onRig(t, func(r *rig) {
		r.fleet(3, ratelimit.PerHour(120))
		l := r.server()
		b := l.Bucket("b", ratelimit.PerHour(120))
		passing(120, b, "k")
		r.down.Store(true)
		assert.Zero(r, passing(1, b, "k"))
		time.Sleep(40 * time.Minute)
		assert.Equal(r, 20, passing(100, b, "k"))

		d, err := l.Take(r.Context(), b.For("k").Cost(3))
		require.NoError(r, err)
		time.Sleep(d.RetryAfter - time.Microsecond)
		for _, want := range []bool{false, true} {
			d, err = l.Take(r.Context(), b.For("k").Cost(3))
			require.NoError(r, err)
			assert.Equal(r, want, d.Allowed)
			time.Sleep(time.Microsecond)
		}
	})
}

func TestAServerThatNeverReachedTheStoreCountsAsAlone(t *testing.T) {
	onRig(t, func(r *rig) {
		r.fleet(3, ratelimit.PerDay(30))
		r.down.Store(true)
		assert.Equal(r, 30, passing(100, r.server().Bucket("b", ratelimit.PerDay(30)), "k"))
	})
}

func TestAServerThatHasGoneStopsCounting(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(4, ratelimit.PerDay(100))[0]
		for range 6 {
			time.Sleep(time.Minute)
			b.Allow("other")
		}
		synctest.Wait()
		r.down.Store(true)
		assert.Equal(r, 100, passing(300, b, "k"))
	})
}

func TestOnlyWhatHasNotRefilledIsWrittenBack(t *testing.T) {
	for limit, want := range map[ratelimit.Limit]int{
		ratelimit.PerHour(60):                  40,
		ratelimit.PerDay(60).FixedWindow():     50,
		ratelimit.PerMinute(60).FixedWindow():  0,
		ratelimit.PerMinute(60).WithBurst(100): 0,
	} {
		onRig(t, func(r *rig) {
			b := r.fleet(1, limit)[0]
			r.down.Store(true)
			assert.Equal(r, 50, passing(50, b, "k"))
			time.Sleep(10 * time.Minute)
			r.mend()
			assert.Equal(r, want, r.stored(limit, "k"), limit)
		})
	}
}

func TestAWriteBackMayLeaveAKeyInDebt(t *testing.T) {
	onRig(t, func(r *rig) {
		servers := r.fleet(3, ratelimit.PerDay(10), ratelimit.InOutage(ratelimit.OutageWhole))
		r.down.Store(true)
		for _, b := range servers {
			passing(10, b, "k")
		}
		r.mend()
		assert.Equal(r, 30, r.stored(ratelimit.PerDay(10), "k"))
		assert.Equal(r, []int64{3, 3}, []int64{r.events[ratelimit.EventStoreDown].Load(), r.events[ratelimit.EventStoreUp].Load()})
	})
}

func TestAFullRecordKeepsTheLargestUsesAndSaysSo(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.PerDay(100)
		b := r.server(ratelimit.WithMaxKeys(1000)).Bucket("b", limit)
		r.down.Store(true)
		passing(80, b, "heavy")
		for i := range 5000 {
			b.Allow(strconv.Itoa(i))
		}
		assert.Positive(r, r.events[ratelimit.EventForgotten].Load())
		r.mend()
		assert.Equal(r, 80, r.stored(limit, "heavy"))
		kept := 0
		for i := range 5000 {
			kept += r.stored(limit, strconv.Itoa(i))
		}
		assert.InDelta(r, 875, kept, 125)
	})
}

func TestAWriteBackGivesWayToLiveCalls(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.server().Bucket("b", ratelimit.PerDay(100))
		r.down.Store(true)
		for i := range 20_000 {
			b.Allow(strconv.Itoa(i))
		}
		r.delay.Store(int64(50 * ms))
		r.mend()
		began := time.Now()
		assert.Equal(r, 99, passing(100, b, "19999"), "a key's own use is written back before its next call")
		assert.Less(r, time.Since(began), 101*110*ms)
		assert.Equal(r, 1, r.stored(ratelimit.PerDay(100), "7"))
	})
}

func TestACallThatWaitsTooLongFailsAndDoesNotFallBack(t *testing.T) {
	onRig(t, func(r *rig) {
		l := r.server()
		b := l.Bucket("b", ratelimit.PerDay(10_000))
		r.delay.Store(int64(300 * ms))
		var wg sync.WaitGroup
		var passed, failed atomic.Int64
		for range 5000 {
			wg.Go(func() {
				began := time.Now()
				if d, err := l.Take(r.Context(), b.For("flooder")); d.Allowed {
					passed.Add(1)
				} else if errors.Is(err, ratelimit.ErrUnavailable) {
					failed.Add(1)
				}
				assert.LessOrEqual(r, time.Since(began), 2*time.Second+350*ms)
			})
		}
		synctest.Wait()
		for i := range 3 {
			assert.True(r, b.Allow("neighbour", strconv.Itoa(i)))
		}
		wg.Wait()
		assert.Greater(r, failed.Load(), int64(2000))
		assert.EqualValues(r, 5000, passed.Load()+failed.Load())
		assert.EqualValues(r, passed.Load(), r.stored(ratelimit.PerDay(10_000), "flooder"))
		assert.Zero(r, r.events[ratelimit.EventFallback].Load()+r.events[ratelimit.EventStoreDown].Load())
	})
}

func TestAFloodOfRefusalsHardlyReachesTheStoreAndIsStillCounted(t *testing.T) {
	onRig(t, func(r *rig) {
		l := r.server()
		counted, spent := l.Bucket("b", ratelimit.PerDay(5000), ratelimit.CountRefused()).For("k"), l.Bucket("spent", ratelimit.PerDay(1)).For("k")
		take := func() ratelimit.Decision {
			d, err := l.Take(r.Context(), counted, spent)
			require.NoError(r, err)
			return d
		}
		first := take()
		for i := range 1000 {
			time.Sleep(ms)
			assert.Equal(r, 24*time.Hour-time.Duration(i+1)*ms, take().RetryAfter)
		}
		assert.Less(r, r.updates.Load(), int64(40))
		time.Sleep(100 * ms)
		synctest.Wait()
		assert.Equal(r, 1001, r.stored(ratelimit.PerDay(5000), "k"))

		take()
		require.NoError(r, l.Reset(r.Context(), spent))
		assert.Equal(r, first.Allowed, take().Allowed, "a reset on this server applies at once")
	})
}

func TestALimiterThatIsDroppedInAnOutageStopsProbing(t *testing.T) {
	onRig(t, func(r *rig) {
		var tries atomic.Int64
		store := fakestore.Func(func(context.Context, []string, change) error {
			tries.Add(1)
			return errRefused
		})
		ratelimit.New(ratelimit.WithStore(store), quiet).Bucket("b", ratelimit.PerDay(10)).Allow("k")
		time.Sleep(time.Second)
		for range 3 { // a sync.Pool lets go of its owner in the second
			runtime.GC()
		}
		time.Sleep(time.Second)
		before := tries.Load()
		time.Sleep(time.Minute)
		assert.Equal(r, before, tries.Load())
	})
}
