package conformance

import (
	"context"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

var plans = []func(*world){
	anOverrideComesBeforeTheDrawsLimitAndThatBeforeTheBuckets,
	anUpgradeLeavesWhatWasUsedUsed,
	aDowngradeRefusesUntilTheMonthEnds,
	aDowngradeAndAnUpgradeForgiveNothing,
	eachKeyMayHaveALimitOfItsOwn,
	aPlanThatWentUnusedKeepsItsCount,
	aRefundKnowsTheLimitFromTheDecision,
	aHeldCallKeepsItsOwnLimit,
	aLimitOfAnotherFamilyIsAnError,
	anUnlimitedBucketTakesTheFamilyOfItsFirstLimit,
	aBadLimitOrTwoForOneKeyChargeNothing,
	aResetNeedsNoLimit,
}

// oneOfEachFamily returns limits of count tokens, none of which comes back within an hour.
func oneOfEachFamily(count int) map[string]ratelimit.Limit {
	return map[string]ratelimit.Limit{
		"refilling": ratelimit.PerMonth(count),
		"sliding":   ratelimit.PerHour(count).SlidingWindow(),
		"in flight": ratelimit.AtOnce(count),
	}
}

func anOverrideComesBeforeTheDrawsLimitAndThatBeforeTheBuckets(w *world) {
	for family, base := range oneOfEachFamily(1) {
		b, drawn := w.Bucket(family, base), oneOfEachFamily(2)[family]
		w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"acme": oneOfEachFamily(3)[family], "staff": ratelimit.Unlimited}))
		w.Equal([]int{1, 2, 3, 3, 5, 5, 0}, []int{
			w.passing(5, b.For("plain")),
			w.passing(5, b.For("plan").Under(drawn)),
			w.passing(5, b.For("acme").Under(drawn)),
			w.passing(5, b.For("acme", "x").Under(ratelimit.Unlimited)),
			w.passing(5, b.For("staff").Under(drawn)),
			w.passing(5, b.For("free").Under(ratelimit.Unlimited)),
			w.passing(5, b.For("closed").Under(oneOfEachFamily(0)[family])),
		}, family)
		w.Equal(drawn, w.take(b.For("plan").Under(drawn)).Limit())
	}
}

func anUpgradeLeavesWhatWasUsedUsed(w *world) {
	for family, small := range oneOfEachFamily(10_000) {
		k, large := w.key(family, oneOfEachFamily(1)[family]), oneOfEachFamily(50_000)[family]
		w.passes(k.Under(small).Cost(9000))
		w.Equal(41_000, w.left(k.Under(large)), family)
		w.Zero(w.passes(k.Under(large).Cost(41_000)).Remaining, family)
	}
}

func aDowngradeRefusesUntilTheMonthEnds(w *world) {
	k, small := w.key("b", ratelimit.PerMonth(1)), ratelimit.PerMonth(2000)
	w.at(utc("2027-02-27 00:00"))
	w.passes(k.Under(ratelimit.PerMonth(10_000)).Cost(9000))
	w.Equal([]ratelimit.Quota{{Bucket: "b", Limit: small, Used: 9000, Reset: 2 * day}}, w.refused(2*day, k.Under(small)).Quotas())
	w.wait(2 * day)
	w.Zero(w.passes(k.Under(small).Cost(2000)).Remaining)
	w.refused(31*day, k.Under(small))
}

func aDowngradeAndAnUpgradeForgiveNothing(w *world) {
	for family, large := range oneOfEachFamily(10) {
		k := w.key(family, large)
		w.passes(k.Cost(8))
		for _, count := range []int{3, 0, 1} {
			w.False(w.take(k.Under(oneOfEachFamily(count)[family])).Allowed, family)
		}
		w.passes(k.Under(ratelimit.Unlimited))
		w.Equal(2, w.passing(5, k), family)
	}
}

func eachKeyMayHaveALimitOfItsOwn(w *world) {
	b := w.Bucket("b", ratelimit.PerMonth(1))
	draw := func(i int) ratelimit.Draw {
		return b.For(strconv.Itoa(i)).Under(ratelimit.PerDay(i).From(minute.Add(time.Duration(i) * sec))).Cost(i)
	}
	for i := 1; i <= 100; i++ {
		w.passes(draw(i))
	}
	for i := 1; i <= 100; i++ {
		w.refused(time.Duration(i)*sec, draw(i))
	}
}

func aPlanThatWentUnusedKeepsItsCount(w *world) {
	b := w.Bucket("b", ratelimit.PerSecond(1))
	draw := func() ratelimit.Draw { return b.For("k").Under(ratelimit.PerMonth(7).From(minute)) }
	w.passes(draw().Cost(5))
	for i := range 100 {
		w.sleep(time.Hour)
		w.passes(b.For(strconv.Itoa(i)).Under(ratelimit.PerSecond(2 + i)))
	}
	w.refused(31*day-100*time.Hour, draw().Cost(3))
	w.Equal(2, w.left(draw()))
}

func aRefundKnowsTheLimitFromTheDecision(w *world) {
	for family, limit := range oneOfEachFamily(100) {
		for name, base := range map[string]ratelimit.Limit{"small": oneOfEachFamily(1)[family], "unlimited": ratelimit.Unlimited} {
			k := w.key(family+" "+name, base)
			w.refund(w.passes(k.Under(limit).Cost(60)), k.Cost(50))
			w.Equal(90, w.left(k.Under(limit)), "%s, in a bucket that is %s", family, name)
		}
	}
}

func aHeldCallKeepsItsOwnLimit(w *world) {
	for name, limit := range map[string]ratelimit.Limit{"refilling": ratelimit.PerMinute(1), "sliding": ratelimit.PerMinute(1).SlidingWindow()} {
		b := w.Bucket(name, oneOfEachFamily(5)[name])
		k := b.For("k").HoldUpTo(time.Hour).Under(limit)
		w.passes(k)
		held := w.start(k)
		w.NoError(b.SetLimit(oneOfEachFamily(500)[name]))
		w.Equal(limit, w.passedAfter(time.Minute, held).Limit())

		held = w.start(k)
		w.wait(sec)
		w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"k": ratelimit.Unlimited}))
		w.passedAfter(sec, held)
	}
}

func aLimitOfAnotherFamilyIsAnError(w *world) {
	for family, own := range oneOfEachFamily(5) {
		b := w.Bucket(family, own)
		for other, limit := range oneOfEachFamily(9) {
			if other != family {
				w.fails("family", b.For("k").Under(limit))
				w.ErrorContains(b.SetLimit(limit), "family")
				w.ErrorContains(b.SetOverrides(map[string]ratelimit.Limit{"k": limit}), "family")
			}
		}
		w.Equal(5, w.left(b.For("k")))
	}
}

func anUnlimitedBucketTakesTheFamilyOfItsFirstLimit(w *world) {
	for family, first := range oneOfEachFamily(2) {
		k := w.key(family, ratelimit.Unlimited)
		w.Equal(2, w.passing(3, k.Under(first)), family)
		for other, limit := range oneOfEachFamily(9) {
			if other != family {
				w.fails("family", k.Under(limit))
			}
		}
	}
}

func aBadLimitOrTwoForOneKeyChargeNothing(w *world) {
	first, k := w.key("first", ratelimit.PerDay(5), ratelimit.CountRefused()), w.key("b", ratelimit.PerDay(5))
	w.fails("not set", first, k.Under(ratelimit.Limit{}))
	w.fails("local zone", first, k.Under(ratelimit.PerDay(5).In(time.Local)))
	w.fails("different limits", first, k, k.Under(ratelimit.PerDay(6)))
	w.Error(w.Charge(context.Background(), first, k.Under(ratelimit.PerDay(-1))))
	w.Equal(5, w.left(first))
	w.Equal(3, w.passes(k, k.Under(ratelimit.PerDay(5))).Remaining, "the same limit twice")
}

func aResetNeedsNoLimit(w *world) {
	for family, limit := range oneOfEachFamily(9) {
		for name, base := range map[string]ratelimit.Limit{"closed": oneOfEachFamily(0)[family], "unlimited": ratelimit.Unlimited} {
			k := w.key(family+" "+name, base)
			w.passes(k.Under(limit).Cost(9))
			w.reset(k)
			w.Equal(9, w.left(k.Under(limit)), "%s, in a bucket that is %s", family, name)
		}
	}
}
