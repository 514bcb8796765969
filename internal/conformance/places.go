package conformance

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

var places = []func(*world){
	aCallKeepsItsPlacesUntilItIsReleased,
	aReleaseAfterAResetOrALapseFreesNoOtherCallsPlace,
	anUnreleasedPlaceLapsesAfterAnHour,
	aRefusedChainTakesNoPlace,
	aReleaseLeavesTheOtherDrawsCharged,
	aBatchReleasesEachDrawOnItsOwn,
	callsThatCannotReleaseTakeNoPlace,
	heldCallsGetPlacesInOrder,
	aHoldForAPlaceEndsInARefusal,
	aLapseLetsAHeldCallPass,
	aCallHeldElsewhereHasItsPlaceMeanwhile,
	aLoweredLimitLetsTheCallsInFlightEnd,
	placesAreShed,
	parallelCallsGetEachPlaceOnce,
}

// passedSoonAfter waits for c, and checks that it was admitted once a shared store had been asked again after d.
func (w *world) passedSoonAfter(d time.Duration, c *call) ratelimit.Decision {
	<-c.done
	w.NoError(c.err)
	w.True(c.decisions[0].Allowed, "refused: %+v", c.decisions[0])
	w.True(d <= c.took && c.took <= d+64*ms, "held for %v, and not %v", c.took, d)
	w.Equal(c.took, c.decisions[0].Held)
	return c.decisions[0]
}

func aCallKeepsItsPlacesUntilItIsReleased(w *world) {
	limit := ratelimit.AtOnce(4)
	k := w.key("b", limit)
	w.Equal(ratelimit.Quota{Bucket: "b", Limit: limit, Remaining: 4}, w.quota(k))
	large := w.passes(k.Cost(2), k)
	w.passes(k)
	w.sleep(2 * time.Minute)
	refusal := w.refused(sec, k)
	w.Equal([]ratelimit.Quota{{Bucket: "b", Limit: limit, Used: 4, Reset: sec}}, refusal.Quotas())
	w.Equal(ratelimit.NeverFits, w.refused(0, k.Cost(5)).Reason)
	w.release(refusal)
	w.release(w.passes(k.Cost(0)))
	w.Zero(w.left(k))

	w.release(large)
	w.release(w.peek(k))
	w.passes(k.Cost(3))
	w.release(large)
	w.Zero(w.left(k))
}

func aReleaseAfterAResetOrALapseFreesNoOtherCallsPlace(w *world) {
	k := w.key("b", ratelimit.AtOnce(1), ratelimit.LapseAfter(time.Minute))
	beforeReset := w.passes(k)
	w.reset(k)
	w.sleep(40 * sec)
	lapsed := w.passes(k)
	w.release(beforeReset)
	w.refused(sec, k)
	w.sleep(time.Minute)
	w.passes(k)
	w.release(lapsed)
	w.refused(sec, k)
}

func anUnreleasedPlaceLapsesAfterAnHour(w *world) {
	k := w.key("b", ratelimit.AtOnce(1))
	w.passes(k)
	w.sleep(time.Hour - w.tick)
	w.refused(sec, k)
	w.sleep(w.tick)
	w.passes(k)
}

func aRefusedChainTakesNoPlace(w *world) {
	k, full, daily := w.key("b", ratelimit.AtOnce(1)), w.key("full", ratelimit.AtOnce(1)), w.key("day", ratelimit.PerDay(1))
	w.passes(full)
	w.refused(sec, daily, k, full)
	w.passes(daily)
	w.refused(day, k, daily)
	w.refused(day, daily, k)
	w.Equal("full", w.refused(day, full, daily).Bucket)
	w.Equal(1, w.left(k))
}

func aReleaseLeavesTheOtherDrawsCharged(w *world) {
	b, daily := w.Bucket("b", ratelimit.AtOnce(2)), w.key("day", ratelimit.PerDay(5))
	w.release(w.passes(b.For("x"), daily, b.For("y").Cost(2), b.For("z"), b.For("x")))
	w.Equal([]int{2, 2, 2, 4}, []int{w.left(b.For("x")), w.left(b.For("y")), w.left(b.For("z")), w.left(daily)})
}

func aBatchReleasesEachDrawOnItsOwn(w *world) {
	k := w.key("b", ratelimit.AtOnce(3))
	decisions := w.batch(k, k.Cost(2), k)
	w.Equal([]bool{true, true, false}, each(decisions, func(d ratelimit.Decision) bool { return d.Allowed }))
	for i, left := range []int{1, 3, 3} {
		w.release(decisions[i])
		w.Equal(left, w.left(k))
	}
}

func callsThatCannotReleaseTakeNoPlace(w *world) {
	b := w.Bucket("b", ratelimit.AtOnce(1))
	w.ErrorContains(w.Wait(context.Background(), b.For("k")), "Release")
	w.ErrorContains(w.Charge(context.Background(), b.For("k")), "Release")
	w.Equal(1, w.left(b.For("k")))
}

func heldCallsGetPlacesInOrder(w *world) {
	k := w.key("b", ratelimit.AtOnce(2)).HoldUpTo(time.Minute)
	first, second := w.passes(k), w.passes(k)
	large, gone, small := w.start(k.Cost(2)), w.start(k), w.start(k)
	w.release(first)
	w.wait(sec)
	w.True(large.isHeld() && gone.isHeld() && small.isHeld())
	w.refused(sec, k.HoldUpTo(0))
	gone.cancel()
	w.release(second)
	d := w.passedSoonAfter(sec, large)
	w.True(small.isHeld())
	w.release(d)
	w.passedSoonAfter(large.took, small)
	w.Equal(1, w.left(k))
}

func aHoldForAPlaceEndsInARefusal(w *world) {
	k, daily := w.key("b", ratelimit.AtOnce(1)), w.key("day", ratelimit.PerDay(5))
	d := w.passes(k)
	w.refused(sec, daily, k.HoldUpTo(3*sec))
	w.Equal(3*sec, w.Now().Sub(minute))
	w.release(d)
	w.Equal([]int{1, 5}, []int{w.left(k), w.left(daily)})
}

func aLapseLetsAHeldCallPass(w *world) {
	k := w.key("b", ratelimit.AtOnce(1), ratelimit.LapseAfter(2*sec))
	w.passes(k)
	w.passedSoonAfter(2*sec, w.start(k.HoldUpTo(time.Minute)))
	w.sleep(2*sec - w.tick)
	w.refused(sec, k)
}

func aCallHeldElsewhereHasItsPlaceMeanwhile(w *world) {
	k, slow := w.key("b", ratelimit.AtOnce(1)), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(slow)
	w.cancelled(func() { w.refused(sec, k) }, k, slow)
	held := w.start(k, slow)
	w.wait(40 * sec)
	w.refused(sec, k)
	d := w.passedAfter(time.Minute, held)
	w.refused(sec, k)
	w.release(d)
	w.Equal(1, w.left(k))
}

func aLoweredLimitLetsTheCallsInFlightEnd(w *world) {
	b := w.Bucket("b", ratelimit.AtOnce(3))
	k := b.For("k")
	first, second := w.passes(k.Cost(2)), w.passes(k)
	w.NoError(b.SetLimit(ratelimit.AtOnce(1)))
	w.release(first)
	w.refused(sec, k)
	w.NoError(b.SetLimit(ratelimit.Unlimited))
	w.release(second)
	w.NoError(b.SetLimit(ratelimit.AtOnce(1)))
	w.Equal(1, w.passing(2, k))
}

func placesAreShed(w *world) {
	k := w.key("b", ratelimit.AtOnce(5))
	w.Equal(4, w.passing(5, k.ShedBelow(0.2)))
	w.Equal(ratelimit.Shed, w.refused(sec, k.ShedBelow(0.2)).Reason)
	w.Equal(1, w.passing(2, k))
}

func parallelCallsGetEachPlaceOnce(w *world) {
	k := w.key("b", ratelimit.AtOnce(7))
	decisions, errs := make([]ratelimit.Decision, 40), make([]error, 40)
	var wg sync.WaitGroup
	for i := range decisions {
		wg.Go(func() { decisions[i], errs[i] = w.Take(context.Background(), k) })
	}
	wg.Wait()
	w.Equal(make([]error, 40), errs)
	w.Len(slices.DeleteFunc(decisions, func(d ratelimit.Decision) bool { return !d.Allowed }), 7)
}

// A flight is an admitted call, in the model of places.
type flight struct {
	decision ratelimit.Decision
	places   [2]int // that it still has of each key
	lapses   time.Time
	refunded bool
}

func placesMatchASet(t *testing.T, s Subject) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		w, count := newWorld(t, s), 4
		lapse := rapid.SampledFrom([]time.Duration{40 * sec, 3 * sec, 25 * sec}).Draw(t, "lapse")
		b := w.Bucket("b", ratelimit.AtOnce(1), ratelimit.LapseAfter(lapse))
		draw := func(key int) ratelimit.Draw { return b.For(bucketNames[key]).Under(ratelimit.AtOnce(count)) }
		var flights []*flight
		used := func(key int) (places int) {
			for _, f := range flights {
				if f.lapses.After(w.Now()) {
					places += f.places[key]
				}
			}
			return places
		}
		for range rapid.IntRange(5, 25).Draw(t, "steps") {
			key, f := rapid.IntRange(0, 1).Draw(t, "key"), &flight{}
			if len(flights) > 0 {
				f = flights[len(flights)-rapid.IntRange(1, len(flights)).Draw(t, "calls ago")]
			}
			switch rapid.SampledFrom([]string{"take", "release", "take", "wait", "refund", "reset", "limit"}).Draw(t, "action") {
			case "take":
				f = &flight{lapses: w.Now().Add(lapse)}
				f.places[key], f.places[1-key] = rapid.IntRange(1, 2).Draw(t, "cost"), rapid.IntRange(0, 2).Draw(t, "other cost")
				chain := []ratelimit.Draw{draw(key).Cost(f.places[key]), draw(1 - key).Cost(f.places[1-key])}
				fits := func(key int) bool { return f.places[key] == 0 || used(key)+f.places[key] <= count }
				if fits(0) && fits(1) {
					f.decision, flights = w.passes(chain...), append(flights, f)
				} else {
					w.release(w.refused(sec, chain...))
				}
			case "release":
				w.release(f.decision)
				f.places = [2]int{}
			case "refund":
				if !f.refunded {
					w.refund(f.decision, draw(key))
					f.places[key], f.refunded = max(f.places[key]-1, 0), true
				}
			case "reset":
				w.reset(draw(key))
				for _, f := range flights {
					f.places[key] = 0
				}
			case "wait":
				w.sleep(anyPause(t, lapse))
			case "limit":
				count = rapid.IntRange(2, 6).Draw(t, "count")
			}
			for key, q := range w.peek(draw(0), draw(1)).Quotas() {
				w.Equal([]int{used(key), max(count-used(key), 0)}, []int{q.Used, q.Remaining}, "key %d", key)
			}
		}
	})
}
