package fleet_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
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
		for range 12 {
			time.Sleep(30 * time.Second)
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
		b.Allow("first") // which also waits for the stored overrides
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

func TestALimiterThatIsDroppedStillWritesBack(t *testing.T) {
	onRig(t, func(r *rig) {
		r.down.Store(true)
		passing(7, r.server().Bucket("b", ratelimit.PerDay(10)), "k")
		for range 3 { // a sync.Pool lets go of its owner in the second
			time.Sleep(time.Second)
			runtime.GC()
		}
		r.mend()
		assert.Equal(r, 7, r.stored(ratelimit.PerDay(10), "k"))
	})
}

func TestAStoreThatIsClosedOrPanicsIsAnOutage(t *testing.T) {
	onRig(t, func(r *rig) {
		var tries atomic.Int64
		closed := fakestore.Func(func(context.Context, []string, change) error {
			if tries.Add(1) < 3 {
				panic("boom")
			}
			return os.ErrClosed
		})
		assert.Equal(r, 10, passing(20, ratelimit.New(ratelimit.WithStore(closed), quiet).Bucket("b", ratelimit.PerDay(10)), "k"))
		time.Sleep(time.Second)
		before := tries.Load()
		time.Sleep(time.Minute)
		assert.Equal(r, before, tries.Load(), "it is not tried for ever")
	})
}

func TestAQuietServerWaitsForTheTimeoutOnlyOnce(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(1, ratelimit.PerSecond(50))[0]
		r.mute.Store(true)
		for _, want := range []time.Duration{500 * ms, 25 * ms, 25 * ms} {
			began := time.Now()
			b.Allow("k")
			assert.Equal(r, want, time.Since(began))
			time.Sleep(3 * time.Second)
		}
		r.mend()
		b.Allow("k")
		assert.EqualValues(r, 3, r.events[ratelimit.EventFallback].Load())
	})
}

func TestServersCountEachOtherOnABucketThatIsRarelyUsed(t *testing.T) {
	onRig(t, func(r *rig) {
		var pages, logins []*ratelimit.Bucket
		for range 4 {
			l := r.server()
			pages, logins = append(pages, l.Bucket("pages", ratelimit.PerMinute(600))), append(logins, l.Bucket("logins", ratelimit.PerHour(20)))
		}
		r.server().Bucket("of another service", ratelimit.PerDay(1)).Allow("k")
		for range 2 {
			for _, b := range pages {
				b.Allow("k")
				time.Sleep(6 * time.Minute)
			}
		}
		r.down.Store(true)
		for _, b := range logins {
			assert.Equal(r, 5, passing(20, b, "k"))
		}
	})
}

func TestTheFiguresOfAShare(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(4, ratelimit.Per(40, 10*time.Minute))[3]
		r.down.Store(true)
		assert.Equal(r, 40-4*3, r.take(b.For("k").Cost(3)).Remaining)
		tooLarge := r.take(b.For("unused").Cost(11))
		assert.Equal(r, []any{false, 40, time.Second}, []any{tooLarge.Allowed, tooLarge.Remaining, tooLarge.RetryAfter})

		r.take(b.For("k").Cost(7))
		batch, err := r.last.TakeBatch(r.Context(), b.For("k"), b.For("k"), b.For("k"))
		require.NoError(r, err)
		began := time.Now()
		for _, d := range batch {
			time.Sleep(time.Until(began.Add(d.RetryAfter - time.Microsecond)))
			assert.False(r, b.Allow("k"))
			time.Sleep(time.Microsecond)
			assert.True(r, b.Allow("k"))
		}
	})
}

func TestTheOtherSharesOfAChargeEndWithItsWindow(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(10, ratelimit.PerHour(1000).FixedWindow())[9]
		r.down.Store(true)
		require.NoError(r, r.last.Charge(r.Context(), b.For("k").Cost(500)))
		sleepUntil(time.Hour - time.Microsecond)
		assert.False(r, b.Allow("k"))
		time.Sleep(time.Microsecond)
		assert.Equal(r, 100, passing(200, b, "k"))
	})
}

func TestAUsedUpShareDoesNotSendAClientAwayForTheRestOfTheMonth(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerMonth(20), ratelimit.PerDay(20), ratelimit.PerDay(20).SlidingWindow()} {
		onRig(t, func(r *rig) {
			m := r.members(2, limit)[0]
			r.down.Store(true)
			assert.Equal(r, 10, m.passing(20, m.k), limit)
			batch, err := m.limiter.TakeBatch(r.Context(), m.k, m.k)
			require.NoError(r, err)
			for _, d := range append(batch, m.take(m.k), m.peek(m.k)) {
				assert.Equal(r, 5*time.Minute, d.RetryAfter, limit)
			}
			ctx, cancel := context.WithTimeout(r.Context(), 10*time.Minute)
			defer cancel()
			require.ErrorIs(r, m.limiter.Wait(ctx, m.k), context.DeadlineExceeded)

			r.down.Store(false)
			time.Sleep(5 * time.Minute)
			assert.Equal(r, 10, m.passing(20, m.k), limit)
			assert.Greater(r, m.take(m.k).RetryAfter, time.Hour, "the store's own wait is stated in full")
		})
	}
}

func TestALockoutIsStatedInFullDuringAnOutage(t *testing.T) {
	onRig(t, func(r *rig) {
		m := r.members(2, ratelimit.PerDay(2), ratelimit.Lockout(24*time.Hour, 48*time.Hour))[0]
		m.passing(3, m.k)
		r.down.Store(true)
		assert.Equal(r, 24*time.Hour, m.take(m.k).RetryAfter)
	})
}

func TestAKeysRefillIsTakenOffOnlyOnce(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(1, ratelimit.PerMinute(600))[0]
		passing(600, b, "k")
		r.down.Store(true)
		for range 50 {
			time.Sleep(time.Second)
			require.Equal(r, 10, passing(11, b, "k"))
		}
		r.mend()
		assert.Equal(r, 10, passing(600, b, "k"))
	})
	onRig(t, func(r *rig) {
		servers := r.fleet(5, ratelimit.PerHour(600))
		r.down.Store(true)
		for _, b := range servers {
			passing(200, b, "k")
		}
		time.Sleep(12 * time.Minute)
		r.mend()
		assert.Equal(r, 480, r.stored(ratelimit.PerHour(600), "k"))
	})
}

func TestARefundAroundAnOutageGivesBackWhatItsDrawWasCharged(t *testing.T) {
	limit := ratelimit.PerDay(1).WithBurst(10_000)
	for name, c := range map[string]struct {
		story func(r *rig, b *ratelimit.Bucket, k ratelimit.Draw)
		used  int
	}{
		"its draw is in doubt": {func(r *rig, _ *ratelimit.Bucket, k ratelimit.Draw) {
			r.mute.Store(true)
			r.refund(r.take(k.Cost(4000)), k.Cost(3900))
			time.Sleep(time.Minute)
		}, 100},
		"that doubt cannot be resolved, so both are left out": {func(r *rig, _ *ratelimit.Bucket, k ratelimit.Draw) {
			r.mute.Store(true)
			d := r.take(k.Cost(4000))
			r.refund(d, k.Cost(2000))
			time.Sleep(15 * time.Minute)
			r.mend()
			r.refund(d, k.Cost(1900))
		}, 0},
		"the refund is in doubt": {func(r *rig, _ *ratelimit.Bucket, k ratelimit.Draw) {
			d := r.take(k.Cost(4000))
			r.mute.Store(true)
			r.refund(d, k.Cost(3900))
		}, 100},
		"there are many": {func(r *rig, _ *ratelimit.Bucket, k ratelimit.Draw) {
			decisions := make([]ratelimit.Decision, 1000)
			for i := range decisions {
				decisions[i] = r.take(k)
			}
			r.down.Store(true)
			for _, d := range decisions {
				r.refund(d, k)
			}
		}, 0},
		"the limit has changed": {func(r *rig, b *ratelimit.Bucket, k ratelimit.Draw) {
			d := r.take(k.Cost(800))
			r.down.Store(true)
			require.NoError(r, b.SetLimit(limit.WithBurst(20_000)))
			r.refund(d, k.Cost(700))
		}, 100},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				b := r.fleet(1, limit)[0]
				r.take(b.For("k").Cost(5000))
				c.story(r, b, b.For("k"))
				r.mend()
				assert.Equal(r, 5000+c.used, r.stored(limit, "k"))
			})
		})
	}
}

func TestALateRefundCreatesNoTokens(t *testing.T) {
	onRig(t, func(r *rig) {
		b := r.fleet(5, ratelimit.PerHour(600))[4]
		r.down.Store(true)
		d := r.take(b.For("k").Cost(100))
		time.Sleep(25 * time.Minute) // in which half of it refills, at a fifth of the rate
		r.mend()
		passed := passing(600, b, "k")
		r.refund(d, b.For("k").Cost(100))
		assert.Equal(r, []int{550, 50}, []int{passed, passing(600, b, "k")})
	})
	onRig(t, func(r *rig) {
		b := r.fleet(1, ratelimit.PerSecond(100))[0]
		ctx, cancel := context.WithCancel(r.Context())
		for range 300 {
			go func() { _, _ = r.last.Take(ctx, b.For("k").HoldUpTo(time.Minute)) }()
		}
		synctest.Wait()
		r.down.Store(true)
		cancel()
		time.Sleep(time.Minute)
		r.mend()
		other := r.server().Bucket("b", ratelimit.PerSecond(100))
		assert.Equal(r, 100, passing(100, other, "k")+passing(100, b, "k"))
	})
}

func TestAStoreThatIsSlowForEachKeyGetsSmallerUpdates(t *testing.T) {
	onRig(t, func(r *rig) {
		r.perKey = 10 * ms
		b := r.server().Bucket("b", ratelimit.PerDay(10))
		r.down.Store(true)
		for i := range 1000 {
			b.Allow(strconv.Itoa(i))
		}
		r.mend()
		time.Sleep(time.Minute)
		for i := range 1000 {
			require.Equal(r, 1, r.stored(ratelimit.PerDay(10), strconv.Itoa(i)))
		}
	})
}

func TestAServerThatYieldsKeepsToItsOwnBurstAndStopsWhenTheDeployEnds(t *testing.T) {
	onRig(t, func(r *rig) {
		slow, fast := ratelimit.PerMinute(100), ratelimit.PerMinute(1000)
		next, old := r.server().Bucket("b", slow), r.server().Bucket("b", fast)
		for range 10 {
			passing(1, old, "k")
			passing(1, next, "k")
		}
		assert.Equal(r, 80, passing(200, next, "k"))
		require.NoError(r, old.SetLimit(slow))
		assert.Zero(r, passing(1, old, "k"))
		for range 10 {
			time.Sleep(3 * time.Second)
			assert.Equal(r, 5, passing(200, next, "k"))
		}
	})
}

func TestARefundWhoseReplyIsLostInAnOutageIsNotRepeated(t *testing.T) {
	onRig(t, func(r *rig) {
		var lose atomic.Bool
		r.last = r.serverOn(func(ctx context.Context, keys []string, change change) error {
			err := r.update(ctx, keys, change)
			if lose.CompareAndSwap(true, false) {
				r.down.Store(true)
				return errRefused
			}
			return err
		})
		limit := ratelimit.PerMonth(100)
		k := r.last.Bucket("b", limit).For("k")
		r.take(k.Cost(30))
		d := r.take(k.Cost(10))
		time.Sleep(ms)
		lose.Store(true)
		r.refund(d, k.Cost(10))
		require.True(r, r.down.Load())
		r.mend()
		time.Sleep(5 * time.Second)
		assert.Equal(r, 30, r.stored(limit, "k"))
	})
}
