package conformance

import (
	"context"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/ratelimit/ratelimit"
)

var holds = []func(*world){
	heldCallsKeepTheirPlaceInLine,
	aHeldCallReportsTheBucketAsItPasses,
	aCancelledHoldGivesItsTokensBack,
	aHeldChainChargesEachBucketOnce,
	aCancelledChainGivesBackNoTokenThatHasRefilled,
	aRefusedChainIsNotHeldFirst,
	aHeldCallCountsInTheWindowWhereItPasses,
	aCancelledHoldLeavesAWindowAsItWas,
	aHoldAllowsForAClockThatSteppedBack,
	aCancelledHoldPassesItsTurnOn,
	smallCallsMoveUpWhenALargeOneLeaves,
	aRefundGoesToTheCallsThatWait,
	onceNobodyWaitsNothingIsOwed,
	callsThatHangUpWasteNoTokens,
	callsInAWindowMoveUpOnlyIfTheyFit,
	aRefundNeverLetsAHeldCallOverfillALaterWindow,
	aChainThatWaitsElsewhereHoldsNoLineUp,
	aWaitingCallKeepsItsTokensFromLaterOnes,
	aLongLineIsServedInOrder,
	aBatchBeyondTheHorizonIsDecidedOnArrival,
	aBucketThatCountsRefusedCallsReservesNothingForThem,
	aResetGoesToTheCallsThatWait,
	aRaisedLimitGoesToTheCallsThatWait,
	aCancelledHoldDoesNotUndoALoweredLimit,
	aCancelledChainDoesNotUndoAChangeInAnotherBucket,
	aLiftedLimitLetsEveryHeldCallPass,
	aHeldCallThatShedsHoldsNoOtherUp,
	aHeldCallThatShedsLeavesItsShareOfAWindow,
	callsThatArriveTogetherAreRefusedAtOnceOrPass,
}

func heldCallsKeepTheirPlaceInLine(w *world) {
	k := w.key("b", ratelimit.PerSecond(10))
	w.Zero(w.passes(k.Cost(10).HoldUpTo(sec)).Held)
	var line []*call
	for range 5 {
		line = append(line, w.start(k.HoldUpTo(500*ms)))
	}
	w.refused(600*ms, k.HoldUpTo(500*ms))
	for i, c := range line {
		w.passedAfter(time.Duration(i+1)*100*ms, c)
	}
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
	w.Zero(w.refused(time.Minute, fast, slow).Held)
	w.True(w.Now().Equal(minute))
}

func aHeldCallCountsInTheWindowWhereItPasses(w *world) {
	k := w.key("b", ratelimit.PerMinute(5).FixedWindow())
	w.wait(59 * sec)
	w.passes(k.Cost(3))
	held := w.start(k.Cost(3).HoldUpTo(sec))
	w.refused(sec, k)
	w.passedAfter(sec, held)
	w.Equal(2, w.passing(5, k))
}

func aCancelledHoldLeavesAWindowAsItWas(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).FixedWindow())
	w.passes(k.Cost(3))
	w.cancelled(func() {}, k.Cost(8).HoldUpTo(time.Minute))
	w.Equal(7, w.left(k))
}

func aHoldAllowsForAClockThatSteppedBack(w *world) {
	k := w.key("b", ratelimit.PerSecond(1))
	w.passes(k)
	w.wait(-2 * sec)
	w.refused(3*sec, k.HoldUpTo(2*sec))
	w.Equal(3*sec, w.passes(k.HoldUpTo(3*sec)).Held)
}

func aCancelledHoldPassesItsTurnOn(w *world) {
	k := w.key("b", ratelimit.PerSecond(1)).HoldUpTo(5 * sec)
	w.passes(k)
	first, second, third, fourth := w.start(k), w.start(k), w.start(k), w.start(k)
	w.wait(500 * ms)
	first.cancel()
	third.cancel()
	w.refused(2500*ms, k.HoldUpTo(0))
	later := w.start(k)
	w.Equal(sec, w.passedAfter(sec, second).Reset)
	w.passedAfter(2*sec, fourth)
	w.passedAfter(2500*ms, later)
	w.refused(sec, k.HoldUpTo(0))
}

func smallCallsMoveUpWhenALargeOneLeaves(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(5 * sec)
	w.passes(k.Cost(10))
	large, small, medium := w.start(k.Cost(10)), w.start(k), w.start(k.Cost(5))
	w.wait(300 * ms)
	large.cancel()
	w.passedAfter(300*ms, small)
	w.passedAfter(600*ms, medium)
	w.refused(100*ms, k.HoldUpTo(0))
}

func aRefundGoesToTheCallsThatWait(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(5 * sec)
	d := w.passes(k.Cost(10))
	first, second := w.start(k.Cost(5)), w.start(k.Cost(5))
	w.NoError(w.Refund(context.Background(), d, k.Cost(7)))
	w.refused(400*ms, k.HoldUpTo(0))
	w.passedAfter(0, first)
	w.passedAfter(300*ms, second)
}

func onceNobodyWaitsNothingIsOwed(w *world) {
	for name, cancel := range map[string]func([]*call){
		"at once": func(line []*call) {
			for _, c := range line {
				c.stop()
			}
			synctest.Wait()
		},
		"in order": func(line []*call) {
			for _, c := range line {
				c.cancel()
			}
		},
	} {
		k := w.key(name, ratelimit.PerSecond(10))
		w.passes(k.Cost(10))
		var line []*call
		for range 1000 {
			line = append(line, w.start(k.HoldUpTo(ratelimit.Forever)))
		}
		w.refused(100_100*ms, k)
		cancel(line)
		w.refused(100*ms, k)
	}
}

// For 20 s, 120 calls a second arrive at a limit of 100, and each hangs up after 1 s.
func callsThatHangUpWasteNoTokens(w *world) {
	k := w.key("b", ratelimit.PerSecond(100)).HoldUpTo(2 * sec)
	for range 120 * 20 {
		time.AfterFunc(sec, w.start(k).stop)
		w.wait(8333 * time.Microsecond)
	}
	w.wait(sec)
	served := 0
	for _, c := range w.calls {
		if c.err == nil && c.decisions[0].Allowed {
			served++
		}
	}
	w.InDelta(100+100*21, served, 2)
}

func callsInAWindowMoveUpOnlyIfTheyFit(w *world) {
	k := w.key("b", ratelimit.PerSecond(10).FixedWindow()).HoldUpTo(5 * sec)
	w.passes(k.Cost(3))
	first, second, small := w.start(k.Cost(8)), w.start(k.Cost(8)), w.start(k)
	first.cancel()
	w.passedAfter(sec, second)
	w.passedAfter(sec, small)
	w.Equal(1, w.left(k))
}

func aRefundNeverLetsAHeldCallOverfillALaterWindow(w *world) {
	k := w.key("b", ratelimit.PerSecond(10).FixedWindow()).HoldUpTo(5 * sec)
	d := w.passes(k.Cost(5))
	held := w.start(k.Cost(8))
	w.NoError(w.Refund(context.Background(), d, k.Cost(2)))
	w.passedAfter(sec, held)
	w.Equal(2, w.left(k))
}

func aChainThatWaitsElsewhereHoldsNoLineUp(w *world) {
	fast, slow := w.key("fast", ratelimit.PerSecond(1)).HoldUpTo(5*sec), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(fast, slow)
	first, chain, last := w.start(fast), w.start(fast, slow), w.start(fast)
	first.cancel()
	w.passedAfter(2*sec, last)
	w.passedAfter(time.Minute, chain)
}

func aWaitingCallKeepsItsTokensFromLaterOnes(w *world) {
	k := w.key("b", ratelimit.PerMinute(10))
	w.passes(k.Cost(10))
	large := w.start(k.Cost(10).HoldUpTo(time.Minute))
	w.wait(30 * sec)
	w.Zero(w.refused(36*sec, k).Remaining)
	w.refused(36*sec, k.HoldUpTo(35*sec))
	small := w.start(k.HoldUpTo(36 * sec))
	w.passedAfter(time.Minute, large)
	w.passedAfter(36*sec, small)
}

func aLongLineIsServedInOrder(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(ratelimit.Forever)
	w.passes(k.Cost(10))
	for i := range 200 {
		w.start(k.Cost(1 + i%3))
	}
	w.calls[100].cancel()
	turn := time.Duration(0)
	for i, c := range w.calls {
		if i != 100 {
			turn += time.Duration(1+i%3) * 100 * ms
			w.passedAfter(turn, c)
		}
	}
}

func aBatchBeyondTheHorizonIsDecidedOnArrival(w *world) {
	k := w.key("b", ratelimit.PerSecond(1)).HoldUpTo(10 * sec)
	c := w.startBatch(slices.Repeat([]ratelimit.Draw{k}, 13)...)
	w.passedAfter(10*sec, c)
	w.Equal(append(slices.Repeat([]bool{true}, 11), false, false), each(c.decisions, func(d ratelimit.Decision) bool { return d.Allowed }))
	w.Equal([]time.Duration{sec, 2 * sec}, []time.Duration{c.decisions[11].RetryAfter, c.decisions[12].RetryAfter})
	w.refused(sec, k.HoldUpTo(0))
}

func aBucketThatCountsRefusedCallsReservesNothingForThem(w *world) {
	k := w.key("b", ratelimit.PerSecond(1), ratelimit.CountRefused()).HoldUpTo(ratelimit.Forever)
	closed := w.key("closed", ratelimit.PerDay(1))
	w.passes(k, closed)
	w.Zero(w.passing(20, k, closed))
	w.cancelled(func() {}, k)
	w.refused(sec, k.HoldUpTo(0))
}

func aResetGoesToTheCallsThatWait(w *world) {
	k := w.key("b", ratelimit.PerSecond(5))
	w.passes(k.Cost(5))
	first, second := w.start(k.Cost(4).HoldUpTo(5*sec)), w.start(k.Cost(4).HoldUpTo(5*sec))
	w.NoError(w.Reset(context.Background(), k))
	w.passedAfter(0, first)
	w.refused(800*ms, k)
	second.cancel()
	w.Equal(1, w.left(k))
}

func aRaisedLimitGoesToTheCallsThatWait(w *world) {
	for name, period := range map[string]time.Duration{"near": 4 * sec, "far": 15 * sec} {
		b := w.Bucket(name, ratelimit.Per(1, period))
		k := b.For("k").HoldUpTo(ratelimit.Forever)
		w.passes(k)
		first, second := w.start(k), w.start(k)
		w.NoError(b.SetLimit(ratelimit.PerSecond(100).WithBurst(1)))
		synctest.Wait()
		later := w.start(k)
		second.cancel()
		w.Equal(100, w.passedAfter(10*ms, first).Limit().Count())
		w.passedAfter(20*ms, later)
		w.refused(10*ms, k.HoldUpTo(0))
	}
}

func aCancelledHoldDoesNotUndoALoweredLimit(w *world) {
	b := w.Bucket("b", ratelimit.PerSecond(100))
	w.passes(b.For("k").Cost(100))
	w.cancelled(func() { w.NoError(b.SetLimit(ratelimit.PerDay(100))) }, b.For("k").Cost(50).HoldUpTo(sec))
	w.wait(2 * sec)
	w.Zero(w.left(b.For("k")))
}

func aCancelledChainDoesNotUndoAChangeInAnotherBucket(w *world) {
	b, slow := w.Bucket("b", ratelimit.PerSecond(100)), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(b.For("k").Cost(90), slow)
	w.cancelled(func() { w.NoError(b.SetLimit(ratelimit.PerDay(100))) }, b.For("k").Cost(10), slow)
	w.wait(2 * sec)
	w.Equal(10, w.left(b.For("k")))
}

func aLiftedLimitLetsEveryHeldCallPass(w *world) {
	b := w.Bucket("b", ratelimit.Per(1, 4*sec))
	k := b.For("k").HoldUpTo(time.Minute)
	w.passes(k)
	near, far := w.start(k), w.start(k)
	w.wait(sec)
	w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"k": ratelimit.Unlimited}))
	w.passedAfter(sec, near)
	w.passedAfter(sec, far)
}

func aHeldCallThatShedsHoldsNoOtherUp(w *world) {
	k := w.key("b", ratelimit.PerSecond(10).WithBurst(600)).HoldUpTo(time.Minute)
	w.passes(k.Cost(600))
	prefetch := w.start(k.ShedBelow(0.2))
	w.LessOrEqual(w.passes(k).Held, 200*ms)
	<-prefetch.done
	w.InDelta(12.15, prefetch.took.Seconds(), 0.06)
}

func aHeldCallThatShedsLeavesItsShareOfAWindow(w *world) {
	k := w.key("b", ratelimit.PerMinute(100).FixedWindow())
	w.passes(k.Cost(80))
	prefetch := w.start(k.ShedBelow(0.2).HoldUpTo(time.Minute))
	w.Equal(20, w.passing(30, k))
	w.Equal(99, w.passedAfter(time.Minute, prefetch).Remaining)
}

func callsThatArriveTogetherAreRefusedAtOnceOrPass(w *world) {
	k := w.key("b", ratelimit.PerSecond(10)).HoldUpTo(8 * sec)
	decisions := make([]ratelimit.Decision, 300)
	var wg sync.WaitGroup
	for i := range decisions {
		wg.Go(func() { decisions[i], _ = w.Take(context.Background(), k) })
	}
	wg.Wait()
	refused := slices.DeleteFunc(decisions, func(d ratelimit.Decision) bool { return d.Allowed })
	w.Len(refused, 210)
	for _, d := range refused {
		w.Equal([]time.Duration{0, 8100 * ms}, []time.Duration{d.Held, d.RetryAfter})
	}
}
