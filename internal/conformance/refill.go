package conformance

import (
	"context"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	ms   = time.Millisecond
	sec  = time.Second
	day  = 24 * time.Hour
	year = 365 * day
)

var refills = []func(*world){
	callsExactlyOnePeriodApartAllPass,
	remainingCountsWholeTokens,
	theNthTokenIsBackOnTimeInTheTenthYear,
	aCenturyOfIdlenessOverflowsNothing,
	theLargestLimitsStayExact,
	aCostAboveTheBurstNeverFits,
	aCostOfZeroIsAlwaysAdmitted,
	aCountOfZeroRefusesEverything,
	aWindowRefillsAtEachClockMinute,
	aDailyWindowRefillsAtMidnightUTC,
	aWindowWithALargerBurstSavesUp,
	keysAreCountedApart,
	parallelCallsSeeEachTokenOnce,
	otherTrafficDoesNotRefillAKey,
}

func callsExactlyOnePeriodApartAllPass(w *world) {
	w.at(time.Unix(0, 0))
	k := w.key("b", ratelimit.Per(1, 49*sec))
	for range 1000 {
		w.wait(49 * sec)
		w.passes(k)
	}
	w.wait(49*sec - w.tick)
	w.refused(w.tick, k)
}

func remainingCountsWholeTokens(w *world) {
	k := w.key("b", ratelimit.Per(10, 30*sec))
	for _, want := range []int{9, 8, 7, 7, 6, 5, 5} {
		w.Equal(want, w.passes(k).Remaining)
		w.wait(sec)
	}
}

func theNthTokenIsBackOnTimeInTheTenthYear(w *world) {
	k := w.key("b", ratelimit.PerMinute(10_800))
	w.passes(k.Cost(10_800))
	start, n := w.Now(), 0
	for range 2 {
		for range 100 {
			n++
			due := start.Add(w.up((time.Duration(n)*time.Minute + 10_799) / 10_800))
			w.at(due.Add(-w.tick))
			w.refused(w.tick, k)
			w.at(due)
			w.passes(k)
		}
		// Ten years' tokens, used without the bucket ever filling up.
		for range 120 {
			w.NoError(w.Charge(context.Background(), k.Cost(10_800*60*730)))
			start = start.Add(730 * time.Hour)
		}
	}
}

func aCenturyOfIdlenessOverflowsNothing(w *world) {
	k := w.key("ip", ratelimit.PerMinute(6000))
	for _, idle := range []time.Duration{0, 18 * day, 100 * year} {
		w.wait(idle)
		w.Equal(5999, w.passes(k).Remaining)
	}
}

func theLargestLimitsStayExact(w *world) {
	if strconv.IntSize < 64 {
		return
	}
	prime := int64(999_999_999_989)
	count := int(prime)
	k := w.key("bytes", ratelimit.Per(count, 366*day))
	d := w.passes(k.Cost(count - 1))
	w.Equal(1, d.Remaining)
	w.Equal(w.up(366*day-31_622), d.Reset)
	w.refused(31_623, k.Cost(2))
	w.wait(183 * day)
	w.Equal(count/2+1, w.left(k))
}

func aCostAboveTheBurstNeverFits(w *world) {
	k := w.key("b", ratelimit.PerSecond(3))
	for _, cost := range []int{4, math.MaxInt} {
		d := w.refused(0, k.Cost(cost))
		w.Equal(ratelimit.NeverFits, d.Reason)
		w.Equal(3, d.Remaining)
	}
	w.passes(k.Cost(3))
}

func aCostOfZeroIsAlwaysAdmitted(w *world) {
	k := w.key("b", ratelimit.PerSecond(3))
	w.Equal(3, w.passes(k.Cost(0)).Remaining)
	w.NoError(w.Charge(context.Background(), k.Cost(10)))
	w.Equal(0, w.passes(k.Cost(0)).Remaining)
	w.passes(w.key("closed", ratelimit.PerSecond(0)).Cost(0))
}

func aCountOfZeroRefusesEverything(w *world) {
	k := w.key("b", ratelimit.PerSecond(0))
	w.wait(time.Hour)
	w.Equal(ratelimit.NeverFits, w.refused(0, k.HoldUpTo(ratelimit.Forever)).Reason)
}

func aWindowRefillsAtEachClockMinute(w *world) {
	k := w.key("b", ratelimit.PerMinute(3).FixedWindow())
	w.wait(20 * sec)
	w.Equal(40*sec, w.passes(k.Cost(3)).Reset)
	w.wait(25 * sec)
	w.refused(15*sec, k)
	w.wait(14_999 * ms)
	w.refused(ms, k)
	w.wait(ms)
	w.Equal(3, w.passing(5, k))
}

func aDailyWindowRefillsAtMidnightUTC(w *world) {
	w.at(time.Date(2027, 3, 14, 15, 30, 0, 0, time.FixedZone("west", -8*3600)))
	k := w.key("b", ratelimit.PerDay(1).FixedWindow())
	w.passes(k)
	w.refused(30*time.Minute, k)
}

func aWindowWithALargerBurstSavesUp(w *world) {
	k := w.key("b", ratelimit.PerMinute(2).WithBurst(5).FixedWindow())
	w.Equal(3*time.Minute, w.passes(k.Cost(5)).Reset)
	w.refused(2*time.Minute, k.Cost(3))
	w.wait(90 * sec)
	w.Equal(2, w.left(k))
}

func keysAreCountedApart(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(1))
	keys := [][]string{
		{""}, {"", ""}, {"", "", ""}, {"a:b", "c"}, {"a", "b:c"}, {"a:b:c"}, {"a", "b", "c"},
		{"a", "\x01b\x01c"}, {"\x01a\x01b"}, {"a", "b"}, {"b", "a"}, {"{a}"}, {"}{"}, {"\xff\x00\r\n"},
	}
	for _, key := range keys {
		w.Equal(1, w.passing(2, b.For(key...)), "%q", key)
	}
	w.False(b.Allow(), "no parts are the empty key")
	w.passes(w.Bucket("other", ratelimit.PerHour(1)).For(""))
}

func parallelCallsSeeEachTokenOnce(w *world) {
	k := w.key("b", ratelimit.PerHour(25))
	decisions := make([]ratelimit.Decision, 200)
	var wg sync.WaitGroup
	for i := range decisions {
		wg.Go(func() { decisions[i], _ = w.Take(context.Background(), k) })
	}
	wg.Wait()
	var seen, want []int
	for _, d := range decisions {
		if d.Allowed {
			seen, want = append(seen, d.Remaining), append(want, len(want))
		}
	}
	slices.Sort(seen)
	w.Len(seen, 25)
	w.Equal(want, seen)
}

func otherTrafficDoesNotRefillAKey(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(1).WithBurst(5))
	w.passes(b.For("k").Cost(5))
	for m := range 59 {
		w.wait(time.Minute)
		for i := range 20 {
			w.passes(b.For(strconv.Itoa(m), strconv.Itoa(i)))
		}
	}
	w.refused(time.Minute, b.For("k"))
	w.wait(time.Minute)
	w.Equal(1, w.passing(3, b.For("k")))
}

var clocks = []func(*world){
	aClockThatWaversCreatesNoTokens,
	aShortStepBackIsWaitedOut,
	countingGoesOnAfterALongStepBack,
	aWindowFollowsALongStepBack,
	aShortStepBackDoesNotReopenAWindow,
}

func aClockThatWaversCreatesNoTokens(w *world) {
	k := w.key("b", ratelimit.PerSecond(5))
	w.passes(k.Cost(5))
	for range 50 {
		w.wait(-sec)
		w.refused(1200*ms, k)
		w.wait(sec)
		w.refused(200*ms, k)
	}
}

func aShortStepBackIsWaitedOut(w *world) {
	k := w.key("b", ratelimit.PerSecond(1).WithBurst(5))
	w.passes(k.Cost(2))
	w.wait(-5 * sec)
	w.Equal(3, w.passing(5, k))
	w.Equal(w.Now().UnixNano(), w.refused(6*sec, k).Time().UnixNano())
	w.wait(6 * sec)
	w.Equal(1, w.passing(2, k))
}

func countingGoesOnAfterALongStepBack(w *world) {
	k := w.key("b", ratelimit.PerSecond(1).WithBurst(5))
	w.passes(k.Cost(2))
	w.wait(-time.Hour)
	w.Equal(3, w.passing(5, k))
	w.Equal(w.Now().UnixNano(), w.refused(sec, k).Time().UnixNano())
	w.wait(sec)
	w.Equal(1, w.passing(2, k))
}

func aWindowFollowsALongStepBack(w *world) {
	k := w.key("b", ratelimit.PerMinute(3).FixedWindow())
	w.wait(50 * sec)
	w.passes(k.Cost(3))
	w.wait(-time.Hour - 30*sec)
	w.refused(40*sec, k)
	w.wait(39 * sec)
	w.refused(sec, k)
	w.wait(sec)
	w.Equal(3, w.passing(5, k))
}

func aShortStepBackDoesNotReopenAWindow(w *world) {
	k := w.key("b", ratelimit.PerMinute(3).FixedWindow())
	w.wait(sec)
	w.passes(k.Cost(3))
	w.wait(-3 * sec)
	w.refused(62*sec, k)
	w.wait(2 * sec)
	w.refused(60*sec, k)
}
