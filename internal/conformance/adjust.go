package conformance

import (
	"context"
	"math"
	"time"

	"github.com/ratelimit/ratelimit"
)

var adjustments = []func(*world){
	peekingDrawsNothing,
	aChargeMayLeaveADebt,
	aWindowsDebtCarriesOver,
	aHugeChargeDoesNotWrapAround,
	aRefundNeverExceedsTheBurst,
	aRefundNeverEntersALaterWindow,
	aRefundAfterAHoldGoesToTheWindowThatPaid,
	aRefundShortensAnExcess,
	aResetFillsOneKey,
	aResetWorksWhileAKeyIsBlockedOrExempt,
	aPeekUnderAnotherLimitChangesNothing,
	tokensThatHaveRefilledAreNotRefundedToo,
	aBusyKeyStillGetsItsRefund,
	aRefundGivesNoMoreThanTheCallTook,
	aPeekHasNothingToRefund,
	aRefundAllowsForTheFasterOfTwoLimits,
	aRefundAfterALongStepBackCreatesNoTokens,
	aLongChainAndAShadowAreRefunded,
}

func peekingDrawsNothing(w *world) {
	k := w.key("b", ratelimit.PerSecond(2), ratelimit.CountRefused())
	w.passes(k)
	for range 3 {
		d, err := w.Peek(context.Background(), k.Cost(2))
		w.NoError(err)
		w.False(d.Allowed)
		w.Equal(500*ms, d.RetryAfter)
		w.Equal(1, w.left(k))
	}
}

func aChargeMayLeaveADebt(w *world) {
	k := w.key("b", ratelimit.PerMinute(10_000))
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	w.NoError(w.Charge(gone, k.Cost(6000), k.Cost(6000)))
	w.Equal(0, w.refused(12_006*ms, k).Remaining)
}

func aWindowsDebtCarriesOver(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).FixedWindow())
	w.NoError(w.Charge(context.Background(), k.Cost(27)))
	w.refused(2*time.Minute, k)
	w.wait(2 * time.Minute)
	w.Equal(3, w.left(k))
}

func aHugeChargeDoesNotWrapAround(w *world) {
	k := w.key("b", ratelimit.PerDay(1))
	for range 3 {
		w.NoError(w.Charge(context.Background(), k.Cost(math.MaxInt)))
		w.refused(120*(year+6*time.Hour), k)
	}
}

func aRefundNeverExceedsTheBurst(w *world) {
	k := w.key("b", ratelimit.PerMinute(10))
	admitted, refused := w.passes(k.Cost(8)), w.take(k.Cost(8))
	w.NoError(w.Refund(context.Background(), refused, k.Cost(8)))
	w.NoError(w.Refund(context.Background(), admitted, k.Cost(3)))
	w.Equal(5, w.left(k))
	w.NoError(w.Refund(context.Background(), admitted, k.Cost(100)))
	w.Equal(10, w.passing(20, k))
}

func aRefundNeverEntersALaterWindow(w *world) {
	k := w.key("b", ratelimit.PerMinute(10).FixedWindow())
	d := w.passes(k.Cost(8))
	w.wait(time.Minute - w.tick)
	w.NoError(w.Refund(context.Background(), d, k))
	w.Equal(3, w.left(k))
	late := w.passes(k)
	w.wait(w.tick)
	w.passes(k.Cost(6))
	w.NoError(w.Refund(context.Background(), late, k))
	w.Equal(4, w.left(k))
}

func aRefundAfterAHoldGoesToTheWindowThatPaid(w *world) {
	limit := ratelimit.PerMinute(10).FixedWindow()
	early, late := w.key("early", limit), w.key("late", limit).Cost(8).HoldUpTo(time.Minute)
	w.passes(late)
	d := w.passes(early, late)
	w.passes(early.Cost(5))
	w.NoError(w.Refund(context.Background(), d, early, late))
	w.Equal([]int{5, 10}, []int{w.left(early), w.left(late)})
}

func aRefundShortensAnExcess(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(1000))
	d := w.passes(b.For("k").Cost(500))
	w.NoError(b.SetLimit(ratelimit.PerMinute(100)))
	w.NoError(w.Refund(context.Background(), d, b.For("k").Cost(450)))
	w.Equal(50, w.left(b.For("k")))
}

func aResetFillsOneKey(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(5))
	w.NoError(w.Charge(context.Background(), b.For("k").Cost(50), b.For("other").Cost(4)))
	w.NoError(w.Reset(context.Background(), b.For("k"), b.For("new")))
	w.Equal(5, w.passing(9, b.For("k")))
	w.Equal(1, w.left(b.For("other")))
}

func aPeekUnderAnotherLimitChangesNothing(w *world) {
	daily := ratelimit.PerDay(1000).FixedWindow()
	b := w.Bucket("b", daily)
	w.passes(b.For("k").Cost(1000))
	w.NoError(b.SetLimit(ratelimit.PerSecond(1000)))
	w.Zero(w.left(b.For("k")))
	w.NoError(b.SetLimit(daily))
	w.wait(time.Hour)
	w.Zero(w.left(b.For("k")))
}

func (w *world) refund(d ratelimit.Decision, draws ...ratelimit.Draw) {
	w.NoError(w.Refund(context.Background(), d, draws...))
}

func tokensThatHaveRefilledAreNotRefundedToo(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(10_000))
	k, half := b.For("k"), b.For("half")
	d := w.passes(k.Cost(8000), half.Cost(8000))
	w.wait(30 * sec)
	w.passes(half.Cost(7000))
	w.refund(d, half.Cost(7900))
	w.Equal(3000, w.left(half))

	w.wait(30 * sec)
	w.passes(k.Cost(10_000))
	w.refund(d, k.Cost(7900))
	w.False(w.take(k.Cost(7900)).Allowed)
	w.Zero(w.left(k))
}

func aBusyKeyStillGetsItsRefund(w *world) {
	k := w.key("b", ratelimit.PerMinute(10_000))
	w.passes(k.Cost(9000))
	d := w.passes(k.Cost(1000))
	w.wait(30 * sec)
	w.passes(k.Cost(5000))
	w.refund(d, k.Cost(900))
	w.Equal(900, w.left(k))
}

func aRefundGivesNoMoreThanTheCallTook(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(10))
	k, other := b.For("k"), b.For("other")
	w.passes(k.Cost(5), other.Cost(5))
	w.refund(w.passes(k.Cost(2)), k.Cost(2), k.Cost(2), other)
	w.Equal([]int{5, 5}, []int{w.left(k), w.left(other)})
	w.refund(ratelimit.Decision{Allowed: true}, k)
	w.Equal(5, w.left(k))
}

func aPeekHasNothingToRefund(w *world) {
	k := w.key("b", ratelimit.PerMinute(10))
	w.passes(k.Cost(5))
	d, err := w.Peek(context.Background(), k.Cost(5))
	w.NoError(err)
	w.refund(d, k.Cost(5))
	w.Equal(5, w.left(k))
}

func aRefundAllowsForTheFasterOfTwoLimits(w *world) {
	slow, fast := ratelimit.PerHour(10), ratelimit.PerSecond(10)
	for name, limits := range map[string][2]ratelimit.Limit{"raised": {slow, fast}, "lowered": {fast, slow}} {
		b := w.Bucket(name, limits[0])
		k, soon := b.For("k"), b.For("soon")
		d := w.passes(k.Cost(10), soon.Cost(10))
		w.NoError(b.SetLimit(limits[1]))
		w.refund(d, soon.Cost(4))
		w.Equal(4, w.left(soon), name)

		w.NoError(b.SetLimit(fast))
		w.take(k)
		w.wait(sec)
		w.NoError(b.SetLimit(limits[1]))
		w.passes(k.Cost(10))
		w.refund(d, k.Cost(10))
		w.Zero(w.left(k), name)
	}
}

func aRefundAfterALongStepBackCreatesNoTokens(w *world) {
	k := w.key("b", ratelimit.PerSecond(10))
	d := w.passes(k.Cost(10))
	w.wait(sec)
	w.passes(k.Cost(10))
	w.wait(-time.Hour)
	w.refund(d, k.Cost(10))
	w.Zero(w.left(k))
}

func aLongChainAndAShadowAreRefunded(w *world) {
	b := w.Bucket("b", ratelimit.PerMinute(10))
	draws := []ratelimit.Draw{w.key("trial", ratelimit.PerMinute(10), ratelimit.Shadow()).Cost(4)}
	for _, key := range "abcdefghijkl" {
		draws = append(draws, b.For(string(key)).Cost(4))
	}
	w.refund(w.passes(draws...), draws[12], draws[3].Cost(1), draws[0])
	w.Equal([]int{10, 7, 6}, []int{w.left(draws[12]), w.left(draws[3]), w.left(draws[4])})
}

func aResetWorksWhileAKeyIsBlockedOrExempt(w *world) {
	b := w.Bucket("b", ratelimit.PerDay(5))
	w.passes(b.For("blocked").Cost(5), b.For("exempt").Cost(5))
	w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"blocked": ratelimit.PerDay(0), "exempt": ratelimit.Unlimited}))
	w.NoError(w.Reset(context.Background(), b.For("blocked"), b.For("exempt")))
	w.NoError(b.SetOverrides(nil))
	w.Equal([]int{5, 5}, []int{w.left(b.For("blocked")), w.left(b.For("exempt"))})
}
