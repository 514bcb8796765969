package conformance

import (
	"context"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

var warnings = []func(*world){
	onlyTheCallThatCrossesTheShareWarns,
	aChargeWarnsToo,
	aKeyWarnsAgainOnceItHasDroppedBelow,
	aLoweredLimitWarnsOfNothing,
	aRefusedChainWarnsOnlyIfItIsCounted,
	aHeldCallWarnsOnce,
	aCancelledChainLeavesTheWarningToALaterCall,
	oneOfManyParallelCallsWarns,
	aSmallShareWarnsAtTheFirstToken,
	aRefillingKeyWarnsOnceWhileItStaysAboveTheShare,
}

// watch gives w a new limiter. The function that it returns says what was used at each warning since it was last called.
func (w *world) watch() func() []int {
	var mu sync.Mutex
	var used []int
	w.Limiter = ratelimit.New(append(w.options, ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventNearLimit {
			mu.Lock()
			defer mu.Unlock()
			used = append(used, e.Quota().Used)
		}
	}))...)
	return func() (since []int) {
		mu.Lock()
		defer mu.Unlock()
		since, used = used, nil
		return since
	}
}

func onlyTheCallThatCrossesTheShareWarns(w *world) {
	warned := w.watch()
	for family, limit := range oneOfEachFamily(10) {
		b := w.Bucket(family, limit, ratelimit.WarnAt(0.8))
		k := b.For("k")
		w.passes(k.Cost(7))
		w.peek(k)
		w.take(k.Cost(4))
		w.Empty(warned(), family)
		w.Equal(3, w.passing(5, k))
		w.passes(k.Cost(0))
		w.Equal([]int{8}, warned(), family)
		w.passes(b.For("leap").Cost(5), b.For("leap").Cost(4))
		w.batch(b.For("batch").Cost(7), b.For("batch").Cost(2), b.For("batch"))
		w.Equal([]int{9, 9}, warned(), family)
	}
}

func aChargeWarnsToo(w *world) {
	warned := w.watch()
	for _, limit := range []ratelimit.Limit{ratelimit.PerHour(10), ratelimit.PerMonth(10), ratelimit.PerHour(10).SlidingWindow()} {
		k := w.key(limit.String(), limit, ratelimit.WarnAt(0.8))
		for range 4 {
			w.charge(k.Cost(6))
		}
		w.Equal([]int{12}, warned(), limit)
	}
}

func aKeyWarnsAgainOnceItHasDroppedBelow(w *world) {
	warned := w.watch()
	k := w.key("b", ratelimit.PerMonth(10), ratelimit.WarnAt(0.8))
	w.refund(w.passes(k.Cost(8)), k)
	w.passes(k.Cost(2))
	w.Equal([]int{8, 9}, warned(), "after a refund")
	w.wait(31 * day)
	w.passes(k.Cost(10))
	w.Equal([]int{10}, warned(), "in the next month")
	w.Equal(10, w.passing(11, k.Under(ratelimit.PerMonth(20))))
	w.Equal([]int{16}, warned(), "after an upgrade")
}

func aLoweredLimitWarnsOfNothing(w *world) {
	warned := w.watch()
	for family, limit := range oneOfEachFamily(100) {
		k := w.key(family, limit, ratelimit.WarnAt(0.8))
		w.passes(k.Cost(8))
		w.Equal(2, w.passing(3, k.Under(oneOfEachFamily(10)[family])))
		w.Empty(warned(), family)
	}
}

func aRefusedChainWarnsOnlyIfItIsCounted(w *world) {
	warned := w.watch()
	k := w.key("b", ratelimit.PerMonth(10), ratelimit.WarnAt(0.8))
	counted, empty := w.key("counted", ratelimit.PerMonth(10), ratelimit.WarnAt(0.8), ratelimit.CountRefused()), w.key("empty", ratelimit.PerDay(1))
	w.passes(empty)
	w.refused(day, k.Cost(8), empty)
	w.Empty(warned())
	w.take(counted.Cost(9), empty)
	w.Equal([]int{9}, warned())
}

func aHeldCallWarnsOnce(w *world) {
	warned := w.watch()
	for _, limit := range []ratelimit.Limit{ratelimit.PerMinute(10).FixedWindow(), ratelimit.PerMinute(10).SlidingWindow()} {
		k := w.key(limit.String(), limit, ratelimit.WarnAt(0.8))
		w.passes(k.Cost(10))
		w.Equal([]int{10}, warned())
		w.passedAfter(time.Minute, w.start(k.Cost(9).HoldUpTo(time.Minute)))
		w.passes(k)
		w.Equal([]int{9}, warned(), "in the next window of %v", limit)
	}
	k, slow := w.key("b", ratelimit.PerMonth(10), ratelimit.WarnAt(0.8)), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(slow)
	w.passedAfter(time.Minute, w.start(k.Cost(8), slow))
	w.Equal([]int{8}, warned(), "held for another bucket")
}

func aCancelledChainLeavesTheWarningToALaterCall(w *world) {
	warned := w.watch()
	k, slow := w.key("b", ratelimit.PerMonth(10), ratelimit.WarnAt(0.8)), w.key("slow", ratelimit.PerMinute(1)).HoldUpTo(time.Minute)
	w.passes(k.Cost(7), slow)
	w.cancelled(func() { w.passes(k) }, k, slow)
	w.passes(k)
	w.Len(warned(), 1)
}

func oneOfManyParallelCallsWarns(w *world) {
	warned := w.watch()
	for family, limit := range oneOfEachFamily(20) {
		k := w.key(family, limit, ratelimit.WarnAt(0.5))
		var wg sync.WaitGroup
		for range 25 {
			wg.Go(func() { _, _ = w.Take(context.Background(), k) })
		}
		wg.Wait()
		w.Equal([]int{10}, warned(), family)
	}
}

func aSmallShareWarnsAtTheFirstToken(w *world) {
	warned := w.watch()
	w.Equal(3, w.passing(3, w.key("b", ratelimit.PerMonth(3), ratelimit.WarnAt(0.1))))
	w.Equal([]int{1}, warned())
}

func aRefillingKeyWarnsOnceWhileItStaysAboveTheShare(w *world) {
	warned := w.watch()
	k := w.key("b", ratelimit.PerMinute(10), ratelimit.WarnAt(0.8))
	for range 10 {
		w.passes(k)
		w.wait(ms)
	}
	w.Equal([]int{8}, warned())
}
