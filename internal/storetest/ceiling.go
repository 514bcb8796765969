package storetest

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

var ceilings = []func(*world){
	aShedDrawLeavesItsShare,
	theShareIsRoundedToTheNearestToken,
	heldCallsKeepTheirPlaceInLine,
	aHeldCallReportsTheBucketAsItPasses,
	aCancelledHoldGivesItsTokensBack,
	aCancelledHoldLeavesLaterCallsTheirTimes,
	aHeldChainChargesEachBucketOnce,
	aCancelledChainGivesBackNoTokenThatHasRefilled,
	aRefusedChainIsNotHeldFirst,
	aHeldCallCountsInTheWindowWhereItPasses,
	aCancelledHoldLeavesAWindowAsItWas,
	aHoldAllowsForAClockThatSteppedBack,
	aBatchServesWhatCannotBeShedFirst,
	aRefusedItemWaitsBehindThoseAheadOfIt,
	aBatchWaitsOnce,
	aCancelledBatchGivesEverythingBack,
}

func aShedDrawLeavesItsShare(w *world) {
	k := w.key("b", ratelimit.PerSecond(10))
	w.Equal(8, w.passing(10, k.ShedBelow(0.2)))
	d := w.refused(100*ms, k.ShedBelow(0.2))
	w.Equal(ratelimit.Shed, d.Reason)
	w.Equal(2, d.Remaining)
	w.Equal(2, w.passing(10, k))
	w.Equal(ratelimit.Exhausted, w.refused(100*ms, k).Reason)
	w.Equal(ratelimit.Shed, w.refused(300*ms, k.ShedBelow(0.2)).Reason)
	w.Equal(ratelimit.NeverFits, w.refused(0, k.Cost(9).ShedBelow(0.2)).Reason)
}

func theShareIsRoundedToTheNearestToken(w *world) {
	b := w.Bucket("b", ratelimit.PerSecond(10))
	w.Equal(8, w.passing(10, b.For("down").ShedBelow(0.24)))
	w.Equal(7, w.passing(10, b.For("up").ShedBelow(0.26)))
}

func heldCallsKeepTheirPlaceInLine(w *world) {
	k := w.key("b", ratelimit.PerSecond(10))
	w.Zero(w.passes(k.Cost(10).HoldUpTo(sec)).Held)
	for i := range 5 {
		w.Equal(time.Duration(i+1)*100*ms, w.passes(k.HoldUpTo(500*ms)).Held)
	}
	w.refused(600*ms, k.HoldUpTo(500*ms))
	w.wait(500 * ms)
	w.refused(100*ms, k)
}

func aHeldCallReportsTheBucketAsItPasses(w *world) {
	k := w.key("b", ratelimit.PerSecond(10))
	w.passes(k.Cost(10))
	d := w.passes(k.Cost(3).HoldUpTo(sec))
	w.Equal(0, d.Remaining)
	w.Equal(sec, d.Reset)
	w.True(d.Time().Equal(minute.Add(300 * ms)))
}

func aCancelledHoldGivesItsTokensBack(w *world) {
	k := w.key("b", ratelimit.PerSecond(1))
	w.passes(k)
	w.wait(600 * ms)
	w.cancelled(func() { w.wait(100 * ms) }, k.HoldUpTo(sec))
	w.refused(300*ms, k)

	inexact := w.key("thirds", ratelimit.PerSecond(3).WithBurst(1)).HoldUpTo(sec)
	w.passes(inexact)
	w.cancelled(func() { w.cancelled(func() {}, inexact) }, inexact)
	w.refused(sec/3+1, inexact.HoldUpTo(0))
}

func aCancelledHoldLeavesLaterCallsTheirTimes(w *world) {
	k := w.key("b", ratelimit.PerSecond(1))
	w.passes(k)
	w.cancelled(func() { w.Equal(2*sec, w.passes(k.HoldUpTo(5*sec)).Held) }, k.HoldUpTo(5*sec))
	w.refused(3*sec, k)
}

func aHeldChainChargesEachBucketOnce(w *world) {
	ip := w.key("ip", ratelimit.PerDay(10), ratelimit.CountRefused())
	daily, fast := w.key("day", ratelimit.PerDay(10)), w.key("fast", ratelimit.PerSecond(1)).HoldUpTo(5*sec)
	w.passes(fast)
	w.Equal(sec, w.passes(ip, daily, fast).Held)
	w.Equal([]int{9, 9}, []int{w.left(ip), w.left(daily)})
	w.cancelled(func() { w.passes(daily) }, ip, daily, fast)
	w.Equal([]int{8, 8}, []int{w.left(ip), w.left(daily)})
}

func aCancelledChainGivesBackNoTokenThatHasRefilled(w *world) {
	fast, slow := w.key("fast", ratelimit.PerSecond(10)), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(slow)
	w.cancelled(func() {
		w.wait(300 * ms)
		w.passes(fast.Cost(8))
	}, fast.Cost(5), slow)
	w.Equal(2, w.left(fast))
}

func aRefusedChainIsNotHeldFirst(w *world) {
	fast := w.key("fast", ratelimit.PerSecond(1), ratelimit.CountRefused()).HoldUpTo(5 * sec)
	slow := w.key("slow", ratelimit.PerMinute(1))
	w.passes(fast, slow)
	w.whileHeld = func() { w.FailNow("the call was held") }
	w.Zero(w.refused(time.Minute, fast, slow).Held)
}

func aHeldCallCountsInTheWindowWhereItPasses(w *world) {
	k := w.key("b", ratelimit.PerMinute(5).FixedWindow())
	w.wait(59 * sec)
	w.passes(k.Cost(3))
	w.Equal(sec, w.passes(k.Cost(3).HoldUpTo(sec)).Held)
	w.refused(sec, k)
	w.wait(sec)
	w.Equal(2, w.passing(5, k))
}

func aCancelledHoldLeavesAWindowAsItWas(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).FixedWindow())
	w.passes(k.Cost(3))
	w.cancelled(func() {}, k.Cost(8).HoldUpTo(time.Minute))
	w.Equal(7, w.left(k))

	w.cancelled(func() { w.passes(k.HoldUpTo(time.Minute)) }, k.Cost(8).HoldUpTo(time.Minute))
	w.wait(time.Minute)
	w.Equal(1, w.left(k), "unless a call waits behind it")
}

func aHoldAllowsForAClockThatSteppedBack(w *world) {
	k := w.key("b", ratelimit.PerSecond(1))
	w.passes(k)
	w.wait(-2 * sec)
	w.refused(3*sec, k.HoldUpTo(2*sec))
	w.Equal(3*sec, w.passes(k.HoldUpTo(3*sec)).Held)
}

func aBatchServesWhatCannotBeShedFirst(w *world) {
	play := w.key("b", ratelimit.PerSecond(10))
	prefetch := play.ShedBelow(0.2)
	w.passes(play.Cost(6))
	got := w.batch(prefetch, play, prefetch, ratelimit.Draw{}, play.Cost(11))
	w.Equal([]ratelimit.Reason{0, 0, ratelimit.Shed, 0, ratelimit.NeverFits}, each(got, func(d ratelimit.Decision) ratelimit.Reason { return d.Reason }))
	w.Equal([]bool{true, true, false, true, false}, each(got, func(d ratelimit.Decision) bool { return d.Allowed }))
	w.Equal([]int{2, 3}, []int{got[0].Remaining, got[1].Remaining})
	w.Equal(2, w.left(play))
}

func aRefusedItemWaitsBehindThoseAheadOfIt(w *world) {
	b := w.Bucket("b", ratelimit.PerSecond(10))
	k, other := b.For("k"), b.For("other")
	w.passes(k.Cost(9), other.Cost(10))
	got := w.batch(k.ShedBelow(0.2), k.Cost(2), k, other, k, k.Cost(11), k)
	w.Equal([]time.Duration{700 * ms, 200 * ms, 0, 100 * ms, 300 * ms, 0, 400 * ms},
		each(got, func(d ratelimit.Decision) time.Duration { return d.RetryAfter }))
	w.refused(100*ms, k)
}

func aBatchWaitsOnce(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(200 * ms)
	w.passes(k.Cost(9))
	got := w.batch(k, k, k, k)
	w.Equal([]bool{true, true, true, false}, each(got, func(d ratelimit.Decision) bool { return d.Allowed }))
	w.Equal(200*ms, got[0].Held)
	w.Equal(100*ms, got[3].RetryAfter, "counted from the answer")
}

func aCancelledBatchGivesEverythingBack(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(sec)
	w.passes(k.Cost(9))
	ctx, cancel := context.WithCancel(context.Background())
	w.whileHeld = cancel
	_, err := w.TakeBatch(ctx, k, k, k)
	w.ErrorIs(err, context.Canceled)
	w.Equal(1, w.left(k))
}

func each[T any](decisions []ratelimit.Decision, field func(ratelimit.Decision) T) (fields []T) {
	for _, d := range decisions {
		fields = append(fields, field(d))
	}
	return fields
}
