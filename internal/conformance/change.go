package conformance

import (
	"time"

	"github.com/ratelimit/ratelimit"
)

var changes = []func(*world){
	aRaiseLeavesWhatWasUsedUsed,
	aFasterRateAppliesFromTheNextCall,
	aSlowerRateAppliesFromTheNextCall,
	anExcessDrainsAtTheOldRateAndTheRestAtTheNew,
	anExcessDrainsAtTheNewRateIfThatIsFaster,
	aLoweredWindowRefusesUntilItEnds,
	aChangeOfRefillForgivesNothing,
	theSameOverridesAgainChangeNothing,
	anOverrideMatchesTheFirstPart,
	closingAndLiftingALimitForgivesNothing,
	alternatingLimitsAllowNoMoreThanTheLarger,
}

func aRaiseLeavesWhatWasUsedUsed(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(100))
	w.passes(b.For("k").Cost(100))
	w.NoError(b.SetLimit(ratelimit.PerMinute(1000)))
	w.Equal(900, w.left(b.For("k")))
	w.Equal(ratelimit.PerMinute(1000), w.passes(b.For("k")).Limit())
}

func aFasterRateAppliesFromTheNextCall(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(10))
	w.passes(b.For("k").Cost(10))
	w.NoError(b.SetLimit(ratelimit.PerSecond(10)))
	w.refused(100*ms, b.For("k"))
	w.wait(100 * ms)
	w.Equal(1, w.passing(2, b.For("k")))
}

func aSlowerRateAppliesFromTheNextCall(w *world) {
	b := w.Bucket("b", ratelimit.PerSecond(10))
	w.passes(b.For("k").Cost(10))
	w.NoError(b.SetLimit(ratelimit.PerHour(10)))
	w.refused(6*time.Minute, b.For("k"))
	w.wait(time.Minute)
	w.refused(5*time.Minute, b.For("k"))
}

func anExcessDrainsAtTheOldRateAndTheRestAtTheNew(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(1000))
	k := b.For("k")
	w.passes(k.Cost(1000))
	w.NoError(b.SetLimit(ratelimit.PerMinute(100)))
	w.Equal(114*sec, w.refused(54_600*ms, k).Reset)
	w.wait(60 * sec)
	w.Equal(10, w.left(k))
}

func anExcessDrainsAtTheNewRateIfThatIsFaster(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(100))
	w.passes(b.For("k").Cost(100))
	w.NoError(b.SetLimit(ratelimit.PerSecond(10)))
	w.refused(9100*ms, b.For("k"))
}

func aLoweredWindowRefusesUntilItEnds(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(100).FixedWindow())
	w.passes(b.For("k").Cost(80))
	w.wait(20 * sec)
	w.NoError(b.SetLimit(ratelimit.PerMinute(10).FixedWindow()))
	d := w.refused(40*sec, b.For("k"))
	w.Equal([]int{10, 0}, []int{d.Limit().Burst(), d.Remaining})
	w.wait(40 * sec)
	w.Equal(10, w.passing(20, b.For("k")))
}

func aChangeOfRefillForgivesNothing(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(60))
	w.passes(b.For("k").Cost(30))
	w.wait(10_500 * ms)
	w.NoError(b.SetLimit(ratelimit.PerMinute(60).FixedWindow()))
	w.Equal(40, w.passes(b.For("k").Cost(0)).Remaining)
	w.NoError(b.SetLimit(ratelimit.PerMinute(60)))
	w.refused(sec, b.For("k").Cost(41))
}

func theSameOverridesAgainChangeNothing(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(100))
	overrides := map[string]ratelimit.Limit{"k": ratelimit.PerSecond(3)}
	w.NoError(b.SetOverrides(overrides))
	w.passes(b.For("k").Cost(3))
	for range 20 {
		w.NoError(b.SetOverrides(nil))
		w.NoError(b.SetOverrides(overrides))
		w.NoError(b.SetOverrides(overrides))
		w.refused(sec/3+1, b.For("k"))
	}
}

func anOverrideMatchesTheFirstPart(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(1))
	w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"acme": ratelimit.PerMinute(3), "staff": ratelimit.Unlimited}))
	w.NoError(b.SetLimit(ratelimit.PerMinute(2)))
	w.Equal(3, w.passing(9, b.For("acme")))
	w.Equal(3, w.passing(9, b.For("acme", "x")))
	w.Equal(2, w.passing(9, b.For("x", "acme")))
	w.Equal(9, w.passing(9, b.For("staff")))
}

func closingAndLiftingALimitForgivesNothing(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(10))
	w.passes(b.For("k").Cost(7))
	for _, limit := range []ratelimit.Limit{ratelimit.PerMinute(0), ratelimit.Unlimited, ratelimit.PerMinute(10)} {
		w.NoError(b.SetLimit(limit))
		w.take(b.For("k"))
	}
	w.Equal(2, w.left(b.For("k")))
}

func alternatingLimitsAllowNoMoreThanTheLarger(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(1000))
	passed := 0
	for i := range 6000 {
		w.NoError(b.SetLimit(ratelimit.PerMinute([]int{1000, 100}[i%2])))
		passed += w.passing(1, b.For("k"))
		w.wait(10 * ms)
	}
	w.LessOrEqual(passed, 2000)
	w.Greater(passed, 1900)
}
