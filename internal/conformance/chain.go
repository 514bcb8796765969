package conformance

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

var chains = []func(*world){
	aRefusedCallCostsNothingInEitherOrder,
	aBucketThatCountsRefusedCallsKeepsItsCharge,
	bucketsAfterTheRefusalAreReadButNotCharged,
	aChainWithADrawThatNeverFitsIsToldNoWait,
	theWaitHoldsForALaterBucketWhoseLimitWasRaised,
	aRefusedChainGivesAHeldWindowBackWhole,
	theWaitCoversEveryBucketReached,
	theClosestBucketIsReported,
	drawsOnOneKeyAddUp,
	aLongChainIsAllOrNone,
	unlimitedAndZeroDrawsAreSkipped,
	aShadowBucketCountsAndRefusesNothing,
	parallelChainsNeverSeeAChargeThatIsUndone,
}

func aRefusedCallCostsNothingInEitherOrder(w *world) {
	daily, fast := w.Bucket("day", ratelimit.PerDay(1000)), w.Bucket("second", ratelimit.PerSecond(5))
	w.Equal(5, w.passing(1000, daily.For("a"), fast.For("a")))
	w.Equal(5, w.passing(1000, fast.For("b"), daily.For("b")))
	w.Equal(995, w.left(daily.For("a")))
	w.Equal(995, w.left(daily.For("b")))
}

func aBucketThatCountsRefusedCallsKeepsItsCharge(w *world) {
	ip := w.key("ip", ratelimit.PerMinute(10), ratelimit.CountRefused())
	send := w.key("send", ratelimit.PerMinute(2))
	w.Equal(2, w.passing(7, ip, send))
	w.Equal(3, w.left(ip))
	w.refused(6*sec, ip.Cost(4))
	w.Equal(3, w.left(ip), "its own refusal is free")
}

func bucketsAfterTheRefusalAreReadButNotCharged(w *world) {
	first := w.key("first", ratelimit.PerSecond(1))
	later := w.key("later", ratelimit.PerHour(2), ratelimit.CountRefused())
	w.passes(first, later)
	w.Equal("first", w.refused(sec, first, later).Bucket)
	w.passes(later)
	w.Equal("first", w.refused(30*time.Minute, first, later).Bucket)
	w.wait(30 * time.Minute)
	w.passes(first, later)
}

func aChainWithADrawThatNeverFitsIsToldNoWait(w *world) {
	first, small := w.key("first", ratelimit.PerSecond(1)), w.key("small", ratelimit.PerSecond(2))
	w.passes(first)
	d := w.refused(0, first, small.Cost(3))
	w.Equal("small", d.Bucket)
	w.Equal(ratelimit.NeverFits, d.Reason)
	w.refused(sec, first, w.key("trial", ratelimit.PerDay(1), ratelimit.Shadow()).Cost(3))
}

func theWaitHoldsForALaterBucketWhoseLimitWasRaised(w *world) {
	first, later := w.key("first", ratelimit.PerSecond(1)), w.Bucket("later", ratelimit.PerDay(1))
	w.passes(first, later.For("other"))
	w.NoError(later.SetLimit(ratelimit.PerMinute(1)))
	w.refused(time.Minute, first, later.For("other"))
	w.wait(time.Minute)
	w.passes(first, later.For("other"))
}

func aRefusedChainGivesAHeldWindowBackWhole(w *world) {
	window, closed := w.Bucket("window", ratelimit.PerSecond(100).FixedWindow()).For("a"), w.Bucket("closed", ratelimit.PerDay(1)).For("b")
	w.passes(window.Cost(60), closed)
	w.refused(day, window.Cost(50).HoldUpTo(sec), closed)
	w.Equal(40, w.left(window))

	daily := w.Bucket("daily", ratelimit.PerDay(100).FixedWindow()).For("a")
	w.passes(daily.Cost(60))
	w.refused(day, daily.Cost(50).HoldUpTo(day), closed)
	w.Equal(40, w.left(daily))
}

func theWaitCoversEveryBucketReached(w *world) {
	ip := w.key("ip", ratelimit.PerMinute(2), ratelimit.CountRefused())
	send := w.key("send", ratelimit.PerSecond(1))
	w.passes(ip, send)
	w.Equal("send", w.refused(30*sec, ip, send).Bucket)
	w.wait(30 * sec)
	w.passes(ip, send)
}

func theClosestBucketIsReported(w *world) {
	few := w.Bucket("few", ratelimit.PerSecond(5))
	many := w.Bucket("many", ratelimit.PerDay(6))
	slow := w.Bucket("slow", ratelimit.PerMinute(5))
	twin := w.Bucket("twin", ratelimit.PerSecond(10).WithBurst(5))
	w.Equal("few", w.passes(few.For("1"), many.For("1")).Bucket, "the fewest tokens")
	w.Equal("slow", w.passes(slow.For("2"), few.For("2")).Bucket, "then the larger reset")
	w.Equal("twin", w.passes(few.For("3"), twin.For("3")).Bucket, "in whole seconds, and then the later")
	w.Equal("many", w.refused(4*time.Hour, few.For("1").Cost(4), many.For("1").Cost(6)).Bucket, "but first the one that refused")
}

func drawsOnOneKeyAddUp(w *world) {
	k, other := w.key("b", ratelimit.PerSecond(5)), w.key("other", ratelimit.PerSecond(100))
	w.Equal(2, w.passes(k, other, k.Cost(2)).Remaining)
	w.refused(200*ms, k, k, k)
	w.Equal(ratelimit.NeverFits, w.refused(0, k.Cost(3), k.Cost(3)).Reason)
	w.Equal(2, w.left(k))
	w.Equal(ratelimit.Shed, w.refused(200*ms, k, k.ShedBelow(0.2)).Reason, "the stricter share holds")
	w.refused(200*ms, k.HoldUpTo(sec), k.Cost(2))
}

func aLongChainIsAllOrNone(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(3))
	var draws []ratelimit.Draw
	for i := range 1000 {
		draws = append(draws, b.For("app", strconv.Itoa(i%500)))
	}
	w.passes(draws[499].Cost(2))
	w.refused(20*sec, draws...)
	w.Equal(3, w.left(draws[0]))
	w.wait(20 * sec)
	w.passes(draws...)
	w.Equal(1, w.left(draws[0]))
	w.Equal(0, w.left(draws[499]))
}

func unlimitedAndZeroDrawsAreSkipped(w *world) {
	free := w.Bucket("free", ratelimit.Unlimited)
	d := w.passes(ratelimit.Draw{}, free.For("k").Cost(1<<30))
	w.Empty(d.Bucket)
	w.Equal(ratelimit.Unlimited, d.Limit())
	w.Zero(free.Len())
	w.Equal("b", w.passes(free.For("k"), w.key("b", ratelimit.PerSecond(1)), ratelimit.Draw{}).Bucket)
}

func aShadowBucketCountsAndRefusesNothing(w *world) {
	shadow := w.key("shadow", ratelimit.PerHour(2), ratelimit.Shadow()).HoldUpTo(time.Hour)
	live := w.key("live", ratelimit.PerSecond(10))
	for i := range 10 {
		d := w.passes(shadow, live)
		w.Equal("live", d.Bucket)
		w.Equal(9-i, d.Remaining)
		w.Zero(d.Held)
	}
	w.refused(100*ms, shadow, live)
}

func parallelChainsNeverSeeAChargeThatIsUndone(w *world) {
	if w.inPieces {
		return
	}
	a, closed := w.key("a", ratelimit.PerDay(50)), w.key("closed", ratelimit.PerDay(1))
	w.passes(closed)
	var wg sync.WaitGroup
	defer wg.Wait()
	for range 4 {
		wg.Go(func() {
			for range 100 {
				_, _ = w.Take(context.Background(), a, closed)
				_, _ = w.Take(context.Background(), closed, a)
			}
		})
	}
	for i := range 50 {
		w.Equal(49-i, w.passes(a).Remaining)
	}
}
