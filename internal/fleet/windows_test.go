package fleet_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

const (
	day     = 24 * time.Hour
	january = 31 * day
)

func TestAnOutageSplitsSlowWindowsAndWritesTheirUseBackOnce(t *testing.T) {
	for _, c := range []struct {
		limit ratelimit.Limit
		each  int
	}{
		{ratelimit.PerMonth(60), 10},
		{ratelimit.PerWeek(60), 10},
		{ratelimit.PerDay(60).From(time.Unix(3600, 0)), 10},
		{ratelimit.PerHour(60).SlidingWindow(), 10},
		{ratelimit.PerHour(420).SlidingWindow(), 100},
		{ratelimit.PerMinute(60).SlidingWindow(), 40},
	} {
		t.Run(c.limit.String(), func(t *testing.T) {
			onRig(t, func(r *rig) {
				all := r.members(4, ratelimit.Unlimited)
				for _, m := range all {
					m.k = m.k.Under(c.limit)
					m.take(m.k.Cost(5))
				}
				time.Sleep(time.Second)
				for _, m := range all {
					assert.Equal(r, 20, m.used(m.k))
				}
				r.mute.Store(true)
				for _, m := range all {
					assert.Equal(r, c.each, m.passing(200, m.k))
				}
				for range 2 {
					r.mend()
					assert.Equal(r, 20+4*c.each, r.stored(c.limit, "k"))
					r.down.Store(true)
					all[0].peek(all[0].k)
				}
			})
		})
	}
}

func TestNothingFromAMonthThatHasEndedIsWrittenBack(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.PerMonth(100)
		sleepUntil(january - time.Minute)
		all := r.members(2, limit)
		r.down.Store(true)
		for _, m := range all {
			assert.Equal(r, 50, m.passing(60, m.k))
		}
		sleepUntil(january - time.Microsecond)
		assert.False(r, all[0].take(all[0].k).Allowed)
		sleepUntil(january)
		assert.Equal(r, 7, all[0].passing(7, all[0].k))
		r.mend()
		assert.Equal(r, 7, r.stored(limit, "k"))
	})
}

func TestTheTokensOfASlidingWindowKeepTheirTimesThroughAnOutage(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.Per(40, 90*time.Second).SlidingWindow()
		all := r.members(2, limit)
		a, b := all[0], all[1]
		r.down.Store(true)
		for i, m := range []*member{a, b, a, b} {
			sleepUntil(time.Duration(1+30*i) * time.Second)
			assert.True(r, m.take(m.k.Cost(1<<i)).Allowed)
		}
		r.mend()
		for i, want := range []int{14, 12, 8} {
			sleepUntil(time.Duration(121+30*i)*time.Second - ms)
			assert.Equal(r, want, r.stored(limit, "k"))
		}
		time.Sleep(ms)
		assert.Zero(r, r.stored(limit, "k"))
	})
}

func TestABatchedCalendarLimitLetsLittlePastAndStartsEachWindowAfresh(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.PerMonth(4000)
		sleepUntil(january - 4*time.Second)
		all := r.members(3, limit, ratelimit.Batched())
		calls := func(n int) (passed int) {
			for i := range n {
				passed += all[i%3].passing(1, all[i%3].k)
				time.Sleep(100 * time.Microsecond)
			}
			return passed
		}
		sleepUntil(january - 200*ms)
		assert.Equal(r, 2000, calls(2000))
		assert.Less(r, r.updates.Load(), int64(1000), "most calls need no round trip")
		assert.Equal(r, 300, calls(300))
		time.Sleep(2 * time.Second)
		assert.Equal(r, 300, r.stored(limit, "k"), "no loan of January is spent or given back in February")
		passed := calls(4000)
		assert.GreaterOrEqual(r, passed, 3700)
		assert.LessOrEqual(r, passed, 3800)
	})
}

func TestARememberedRefusalGivesWayToTheDrawsNewLimit(t *testing.T) {
	for _, limit := range []func(int) ratelimit.Limit{
		ratelimit.PerMonth, ratelimit.PerHour,
		func(n int) ratelimit.Limit { return ratelimit.PerHour(n).SlidingWindow() },
	} {
		onRig(t, func(r *rig) {
			m := r.members(1, limit(1))[0]
			assert.Equal(r, 5, m.passing(100, m.k.Under(limit(5))))
			assert.Less(r, r.updates.Load(), int64(10))
			assert.Equal(r, 3, m.passing(100, m.k.Under(limit(8))))
			assert.Equal(r, limit(2), m.take(m.k.Under(limit(2))).Quotas()[0].Limit)
		})
	}
}

func TestARefundInAnOutageTakesItsOwnTokensOutOfASlidingWindow(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.PerMinute(2).SlidingWindow()
		m := r.members(1, limit)[0]
		r.down.Store(true)
		first := m.take(m.k)
		time.Sleep(30 * time.Second)
		m.take(m.k)
		m.refund(first, m.k)
		r.mend()
		time.Sleep(45 * time.Second)
		assert.Equal(r, 1, r.stored(limit, "k"))
	})
}

func TestAnUpgradeDuringAnOutageLeavesNoDebtUnderTheOldLimit(t *testing.T) {
	for _, limit := range []func(int) ratelimit.Limit{
		ratelimit.PerMonth,
		func(n int) ratelimit.Limit { return ratelimit.Per(n, january).FixedWindow() },
		func(n int) ratelimit.Limit { return ratelimit.Per(n, january) },
	} {
		for _, first := range []int{0, 1} { // to write back
			onRig(t, func(r *rig) {
				all := r.members(2, limit(100), ratelimit.InOutage(ratelimit.OutageWhole))
				a, b := all[0], all[1]
				a.take(a.k.Cost(50))
				a.cutOff.Store(true)
				b.cutOff.Store(true)
				assert.True(r, a.take(a.k.Cost(10)).Allowed)
				assert.True(r, b.take(b.k.Cost(500).Under(limit(1000))).Allowed)
				for _, m := range []*member{all[first], all[1-first]} {
					m.cutOff.Store(false)
					time.Sleep(time.Second)
				}
				assert.Equal(r, 560, r.stored(limit(1000), "k"))
				time.Sleep(january)
				assert.Zero(r, r.stored(limit(1000), "k"), limit(1000))
			})
		}
	}
}

func TestAWriteBackThatIsUnderWayAsItsWindowEndsIsLeftOut(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerMonth(100), ratelimit.PerDay(100).FixedWindow()} {
		for _, fails := range []bool{false, true} {
			onRig(t, func(r *rig) {
				sleepUntil(january - time.Minute)
				m := r.members(1, limit)[0]
				r.down.Store(true)
				require.NoError(r, m.limiter.Charge(r.Context(), m.k.Cost(103)))
				sleepUntil(january - 600*ms)
				r.delay.Store(int64(400 * ms)) // for the probe, and again for the write-back
				r.down.Store(false)
				if sleepUntil(january - 220*ms); fails {
					r.mute.Store(true)
				}
				time.Sleep(2 * time.Second)
				r.delay.Store(0)
				r.mend()
				assert.Equal(r, 3, r.stored(limit, "k"), "%v, fails %v", limit, fails)
			})
		}
	}
}

func TestAHoldThatIsCancelledInAnOutageGivesTheNextWindowNoTokens(t *testing.T) {
	for _, fault := range []string{"down", "mute"} {
		t.Run(fault, func(t *testing.T) {
			onRig(t, func(r *rig) {
				limit := ratelimit.PerMinute(10).FixedWindow()
				m := r.members(1, limit)[0]
				sleepUntil(57 * time.Second)
				m.take(m.k.Cost(10))
				r.down.Store(fault == "down")
				r.mute.Store(fault == "mute")
				ctx, cancel := context.WithCancel(r.Context())
				time.AfterFunc(time.Second, cancel)
				_, err := m.limiter.Take(ctx, m.k.Cost(3).HoldUpTo(time.Minute))
				require.ErrorIs(r, err, context.Canceled)

				sleepUntil(time.Minute)
				other := r.serverOn(r.store.Update)
				assert.Equal(r, 10, passing(20, other.Bucket("b", limit), "k"))
				r.mend()
				assert.Equal(r, 10, r.stored(limit, "k"))
			})
		})
	}
}

// lateRefund has refund reach the store just after a minute has begun. It returns how many calls
// of another server pass in that minute, before the refund and after it.
func lateRefund(r *rig, limit ratelimit.Limit, before time.Duration, refund func()) int {
	sleepUntil(time.Minute - before)
	r.delay.Store(int64(100 * ms))
	done := make(chan struct{})
	go func() {
		defer close(done)
		refund()
	}()
	sleepUntil(time.Minute)
	other := r.serverOn(r.store.Update).Bucket("b", limit)
	passed := passing(20, other, "k")
	<-done
	time.Sleep(time.Second)
	return passed + passing(20, other, "k")
}

func TestARefundUnderAChangedLimitGivesTheNextWindowNoTokens(t *testing.T) {
	onRig(t, func(r *rig) {
		limit := ratelimit.PerMinute(10).FixedWindow()
		l := r.server()
		b := l.Bucket("b", ratelimit.PerMinute(8).FixedWindow())
		sleepUntil(58 * time.Second)
		d, err := l.Take(r.Context(), b.For("k"))
		require.NoError(r, err)
		require.NoError(r, b.SetLimit(limit))
		assert.Equal(r, 10, lateRefund(r, limit, 150*ms, func() { assert.NoError(r, l.Refund(r.Context(), d, b.For("k"))) }))
	})
}

func TestAHoldThatIsCancelledAsItsWindowEndsGivesTheNextNoTokens(t *testing.T) {
	for _, inOutage := range []bool{false, true} {
		onRig(t, func(r *rig) {
			limit := ratelimit.PerMinute(10).FixedWindow()
			m := r.members(1, limit)[0]
			sleepUntil(58 * time.Second)
			r.down.Store(inOutage)
			m.take(m.k.Cost(9))
			ctx, cancel := context.WithCancel(r.Context())
			go func() { _, _ = m.limiter.Take(ctx, m.k.Cost(3).HoldUpTo(time.Minute)) }()
			synctest.Wait()
			r.mend()
			passed := lateRefund(r, limit, 50*ms, cancel)
			assert.True(r, passed == 10 || inOutage && passed == 7, "%d passed; in an outage: %v", passed, inOutage)
		})
	}
}
