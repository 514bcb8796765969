package conformance

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

var slidingWindows = []func(*world){
	eachTokenComesBackOnePeriodAfterItWasTaken,
	aBusySlidingWindowIsNeverEarlyAndAtMostAFiftiethLate,
	aChargeStaysInASlidingWindowForOnePeriod,
	aSteadyDebtLeavesASlidingWindow,
	aRefundTakesItsOwnTokensOutOfASlidingWindow,
	aChangedSlidingWindowKeepsItsTimes,
	aRaisedSlidingWindowIsAtMostAFiftiethLate,
	heldCallsPassASlidingWindowInOrder,
	aCancelledHoldLeavesASlidingWindowAsItWas,
	aHoldInASlidingWindowAllowsForThoseAhead,
	aCallHeldElsewhereIsCountedByASlidingWindow,
	aSlidingWindowSheds,
	aStepBackCreatesNoTokensInASlidingWindow,
}

func eachTokenComesBackOnePeriodAfterItWasTaken(w *world) {
	k := w.key("b", ratelimit.Per(5, 15*time.Minute).SlidingWindow())
	w.passes(k.Cost(2))
	w.wait(14 * time.Minute)
	w.Equal(15*time.Minute, w.passes(k.Cost(3)).Reset)
	w.refused(time.Minute, k.Cost(2))
	w.refused(15*time.Minute, k.Cost(3))
	w.Equal(ratelimit.NeverFits, w.refused(0, k.Cost(6)).Reason)
	w.wait(time.Minute - w.tick)
	w.refused(w.tick, k)
	w.wait(w.tick)
	w.Equal(2, w.passing(5, k))
}

// slide adds tokens that are taken now under a sliding window.
func (l *useLog) slide(d ratelimit.Decision, tokens int, limit ratelimit.Limit) {
	back, late := l.w.Now().Add(limit.Period()), time.Duration(0)
	if limit.Count() > 64 {
		late = l.w.up(limit.Period() / 50)
	}
	l.add(d, tokens, back, back.Add(late))
}

func aBusySlidingWindowIsNeverEarlyAndAtMostAFiftiethLate(w *world) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{64, 65, 150} {
		limit := ratelimit.PerMinute(count).SlidingWindow()
		k, log := w.key(limit.String(), limit), &useLog{w: w}
		for range 3 * count {
			w.wait(time.Duration(random.ExpFloat64()*45e6/float64(count)) * time.Microsecond)
			d := w.take(k)
			if log.checkDecision(d, 1, count); d.Allowed {
				log.slide(d, 1, limit)
			}
			log.checkUsed(d.Quotas()[0])
			log.checkWait(d.Reset, 0, "the reset")
			if random.IntN(10) == 0 {
				log.refund(log.uses[len(log.uses)-1-random.IntN(min(len(log.uses), count))], k, 1)
			}
		}
	}
}

func aChargeStaysInASlidingWindowForOnePeriod(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).SlidingWindow())
	w.charge(k.Cost(27))
	w.Equal(27, w.refused(time.Minute, k).Quotas()[0].Used)
	for range 3 {
		w.charge(k.Cost(math.MaxInt))
		w.refused(time.Minute, k)
	}
	w.wait(time.Minute)
	w.Equal(10, w.left(k))
}

// A key has no room to keep each charge beyond its count apart, so those may come back somewhat late.
func aSteadyDebtLeavesASlidingWindow(w *world) {
	k, log := w.key("b", ratelimit.PerMinute(10).SlidingWindow()), &useLog{w: w}
	for range 300 {
		w.wait(600 * ms)
		w.charge(k)
		log.add(ratelimit.Decision{}, 1, w.Now().Add(time.Minute), w.Now().Add(66*sec))
	}
	d := w.take(k)
	log.checkWait(d.RetryAfter, 9, "the wait")
	log.checkUsed(d.Quotas()[0])
}

func aRefundTakesItsOwnTokensOutOfASlidingWindow(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).SlidingWindow())
	first, late := w.passes(k.Cost(4)), w.passes(k)
	w.wait(20 * sec)
	w.passes(k.Cost(5))
	w.refund(first, k.Cost(9))
	w.refused(40*sec, k.Cost(5))
	w.refused(time.Minute, k.Cost(6))
	w.wait(40 * sec)
	w.refund(late, k)
	w.Equal(5, w.left(k))
}

func aChangedSlidingWindowKeepsItsTimes(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(5).SlidingWindow())
	k := b.For("k")
	w.passes(k.Cost(3))
	w.NoError(b.SetLimit(ratelimit.PerMinute(4).SlidingWindow()))
	w.Equal(time.Hour, w.passes(k).Reset)
	w.refused(time.Minute, k)
	w.refused(time.Hour, k.Cost(2))
	w.NoError(b.SetLimit(ratelimit.PerDay(2).SlidingWindow()))
	w.refused(time.Hour, k)
}

func aRaisedSlidingWindowIsAtMostAFiftiethLate(w *world) {
	k, log := w.key("b", ratelimit.PerMinute(64).SlidingWindow()), &useLog{w: w}
	raised := ratelimit.PerMinute(1000).SlidingWindow()
	for i := range 200 {
		draw := k
		if w.wait(900 * ms); i >= 64 {
			draw = k.Under(raised)
		}
		d := w.passes(draw)
		log.slide(d, 1, raised)
		log.checkUsed(d.Quotas()[0])
	}
}

func heldCallsPassASlidingWindowInOrder(w *world) {
	k := w.key("b", ratelimit.PerMinute(3).SlidingWindow()).HoldUpTo(time.Hour)
	w.passes(k)
	w.wait(10 * sec)
	w.passes(k)
	large, small := w.start(k.Cost(3)), w.start(k)
	w.False(w.take(k.HoldUpTo(0)).Allowed, "a later call has overtaken")
	w.passedAfter(time.Minute, large)
	w.passedAfter(2*time.Minute, small)
	w.Equal(2, w.left(k))
}

func aCancelledHoldLeavesASlidingWindowAsItWas(w *world) {
	k := w.key("b", ratelimit.PerMinute(3).SlidingWindow()).HoldUpTo(time.Hour)
	d := w.passes(k.Cost(2))
	large, small, last := w.start(k.Cost(3)), w.start(k), w.start(k)
	w.wait(sec)
	large.cancel()
	w.passedAfter(sec, small)
	w.wait(sec)
	w.refund(d, k)
	w.passedAfter(2*sec, last)
	w.refused(58*sec, k.HoldUpTo(0))
}

func aHoldInASlidingWindowAllowsForThoseAhead(w *world) {
	k := w.key("b", ratelimit.PerMinute(1).SlidingWindow())
	w.passes(k)
	first, second := w.start(k.HoldUpTo(time.Hour)), w.start(k.HoldUpTo(time.Hour))
	w.refused(3*time.Minute, k)
	w.Zero(w.refused(3*time.Minute, k.HoldUpTo(179*sec)).Held)
	w.passedAfter(time.Minute, first)
	w.passedAfter(2*time.Minute, second)
}

func aCallHeldElsewhereIsCountedByASlidingWindow(w *world) {
	k := w.key("b", ratelimit.PerHour(2).SlidingWindow())
	slow := w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(slow)
	w.cancelled(func() { w.wait(sec) }, k, slow)
	w.Equal(2, w.left(k))
	w.passedAfter(59*sec, w.start(k, slow))
	w.Equal(1, w.left(k))
}

func aSlidingWindowSheds(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).SlidingWindow())
	w.Equal(8, w.passing(10, k.ShedBelow(0.2)))
	w.Equal(ratelimit.Shed, w.refused(time.Minute, k.ShedBelow(0.2)).Reason)
	w.Equal(2, w.passing(5, k))
}

func aStepBackCreatesNoTokensInASlidingWindow(w *world) {
	for step, wait := range map[time.Duration]time.Duration{2 * sec: 62 * sec, time.Hour: time.Minute} {
		k := w.key(step.String(), ratelimit.PerMinute(2).SlidingWindow())
		w.passes(k.Cost(2))
		w.wait(-step)
		w.refused(wait, k)
		w.wait(wait)
		w.Equal(2, w.passing(3, k))
	}
}

var slidingLimits = rapid.Custom(func(t *rapid.T) ratelimit.Limit {
	count := rapid.SampledFrom([]int{3, 1, 8, 64, 65, 1000, 1e9}).Draw(t, "count")
	return ratelimit.Per(count, rapid.SampledFrom([]time.Duration{time.Minute, 7 * ms, sec, 50 * sec, day}).Draw(t, "period")).SlidingWindow()
})

func slidingWindowsMatchALog(t *testing.T, s Subject) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		w, limit := newWorld(t, s), slidingLimits.Draw(t, "limit")
		k, log := w.key("b", limit), &useLog{w: w}
		empty := w.key("empty", ratelimit.PerDay(1))
		w.charge(empty.Cost(1000))
		for range rapid.IntRange(5, 30).Draw(t, "steps") {
			count := limit.Count()
			cost := rapid.OneOf(rapid.Just(1), rapid.IntRange(1, count), rapid.IntRange((count+2)/3, count)).Draw(t, "cost")
			draw := k.Under(limit).Cost(cost)
			switch rapid.SampledFrom([]string{"take", "wait", "take", "end", "hold", "refund", "charge", "chain", "limit", "reset"}).Draw(t, "action") {
			case "take":
				d := w.take(draw)
				if log.checkDecision(d, cost, count); d.Allowed {
					log.slide(d, cost, limit)
				}
			case "hold":
				low, high := log.until(count-cost, soonest), log.until(count-cost, latest)
				d := w.passes(draw.HoldUpTo(high))
				w.True(low <= d.Held && d.Held <= high, "held for %v, and should be from %v to %v", d.Held, low, high)
				log.slide(d, cost, limit)
			case "chain":
				w.False(w.take(draw, empty).Allowed)
			case "charge":
				w.charge(draw)
				log.slide(ratelimit.Decision{}, cost, limit)
			case "refund":
				log.refundAny(t, k)
			case "wait":
				w.wait(anyPause(t, limit.Period()))
			case "end":
				w.wait(log.untilNextIsBack() - time.Duration(rapid.IntRange(0, 1).Draw(t, "early"))*time.Microsecond)
			case "limit":
				limit = slidingLimits.Draw(t, "limit")
			case "reset":
				w.reset(k)
				log.uses = nil
			}
			q := w.quota(k.Under(limit))
			log.checkUsed(q)
			log.checkWait(q.Reset, 0, "the reset")
		}
	})
}
