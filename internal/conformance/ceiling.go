package conformance

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

var ceilings = []func(*world){
	aShedDrawLeavesItsShare,
	theShareIsRoundedToTheNearestToken,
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
	c := w.startBatch(k, k, k)
	c.cancel()
	w.ErrorIs(c.err, context.Canceled)
	w.Equal(1, w.left(k))
}

func each[T any](decisions []ratelimit.Decision, field func(ratelimit.Decision) T) (fields []T) {
	for _, d := range decisions {
		fields = append(fields, field(d))
	}
	return fields
}
