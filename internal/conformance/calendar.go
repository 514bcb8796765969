package conformance

import (
	"math"
	"time"

	"github.com/ratelimit/ratelimit"
)

var calendars = []func(*world){
	aMonthBeginsOnTheFirstAndAWeekOnMonday,
	aMonthThatLacksTheAnchorsDayBeginsOnItsLast,
	aDayInAZoneHas23Or25Hours,
	aSkippedTimeBeginsAfterTheGapAndARepeatedOneAtTheFirst,
	anAnchorIsReadInUTCUnlessAZoneIsNamed,
	aDebtLastsForSeveralMonths, aChangeOfCountForgivesNoDebt, aCountThatComesBackForgivesNoLongDebt,
	aHugeDebtInACalendarDoesNotWrapAround,
	aHeldCallCountsInTheMonthWhereItPasses,
	aRefundEndsWithItsCalendarWindow,
	aUseOutlivesAChangeOfAnchorUntilItsWindowEnds,
	aUseEndsWithItsWindowEvenIfTheNewOneIsLonger,
	aRefundAfterTwoChangesOfAnchorStaysOutOfTheNewWindow,
	aChangeOfZoneForgivesNoDebt, changesOfAnchorPayOffNoDebt,
	alternatingZonesGiveNoExtraTokens,
	aChangeOfPeriodMovesWhatWasUsed,
	aStepBackIntoAnEarlierMonthCreatesNoTokens,
}

// utc reads a time such as "2027-01-31 09:30".
func utc(text string) time.Time {
	t, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		panic(err)
	}
	return t
}

// refillsAt checks that a limit of one token gets it back at each of the given times in UTC, and no sooner.
func (w *world) refillsAt(k ratelimit.Draw, times ...string) {
	w.passes(k)
	for _, text := range times {
		w.refused(utc(text).Sub(w.Now()), k)
		w.at(utc(text).Add(-w.tick))
		w.refused(w.tick, k)
		w.wait(w.tick)
		w.passes(k)
	}
}

func aMonthBeginsOnTheFirstAndAWeekOnMonday(w *world) {
	w.refillsAt(w.key("week", ratelimit.PerWeek(1)), "2026-10-19 00:00", "2026-10-26 00:00")
	w.at(utc("2027-12-15 12:00"))
	w.refillsAt(w.key("month", ratelimit.PerMonth(1)), "2028-01-01 00:00", "2028-02-01 00:00", "2028-03-01 00:00")
}

func aMonthThatLacksTheAnchorsDayBeginsOnItsLast(w *world) {
	since := utc("2027-01-31 14:30")
	w.at(since)
	w.refillsAt(w.key("b", ratelimit.PerMonth(1).From(since).In(zone("America/New_York"))),
		"2027-02-28 14:30", "2027-03-31 13:30", "2027-04-30 13:30")
}

func aDayInAZoneHas23Or25Hours(w *world) {
	k := w.key("b", ratelimit.PerDay(1).In(zone("Europe/Berlin")))
	w.at(utc("2027-03-27 12:00"))
	w.refillsAt(k, "2027-03-27 23:00", "2027-03-28 22:00")
	w.at(utc("2027-10-30 12:00"))
	w.refillsAt(k, "2027-10-30 22:00", "2027-10-31 23:00")
}

func aSkippedTimeBeginsAfterTheGapAndARepeatedOneAtTheFirst(w *world) {
	k := w.key("b", ratelimit.PerDay(1).From(utc("2027-01-01 01:30")).In(zone("Europe/Berlin")))
	w.at(utc("2027-03-27 12:00"))
	w.refillsAt(k, "2027-03-28 01:00", "2027-03-29 00:30")
	w.at(utc("2027-10-30 12:00"))
	w.refillsAt(k, "2027-10-31 00:30")
	w.wait(time.Hour)
	w.refused(day, k)
}

func anAnchorIsReadInUTCUnlessAZoneIsNamed(w *world) {
	since := time.Date(2030, time.March, 1, 5, 0, 0, 999, zone("Asia/Tokyo"))
	w.refillsAt(w.key("b", ratelimit.PerMonth(1).From(since)), "2026-10-28 20:00", "2026-11-28 20:00")
}

func aDebtLastsForSeveralMonths(w *world) {
	k := w.key("b", ratelimit.PerMonth(10))
	w.at(utc("2027-01-31 00:00"))
	w.charge(k.Cost(37))
	w.Equal((1+28+31+30)*day, w.refused((1+28+31)*day, k).Reset)
	w.at(utc("2027-03-01 00:00"))
	w.Equal(17, w.quota(k).Used)
	w.refused((31+30)*day, k.Cost(4))
	w.at(utc("2027-04-01 00:00"))
	w.Equal(3, w.passing(5, k))
}

func aChangeOfCountForgivesNoDebt(w *world) {
	w.at(utc("2027-01-15 12:00"))
	small := ratelimit.PerMonth(30)
	lowered, raised := w.key("lowered", ratelimit.PerMonth(40)), w.key("raised", ratelimit.PerMonth(40))
	w.charge(lowered.Cost(60))
	w.False(w.take(lowered.Under(small)).Allowed)
	w.charge(raised.Cost(40))
	w.charge(raised.Under(small).Cost(20))
	w.False(w.take(raised).Allowed)

	w.at(utc("2027-02-01 00:00")) // No limit of theirs has given back more than 40.
	w.Equal(10, w.left(lowered.Under(small)))
	w.Equal(20, w.left(raised))
}

func aCountThatComesBackForgivesNoLongDebt(w *world) {
	w.at(utc("2027-01-15 12:00"))
	k := w.key("k", ratelimit.PerMonth(40))
	w.charge(k.Cost(100))
	w.False(w.take(k.Under(ratelimit.PerMonth(30))).Allowed)
	w.False(w.take(k).Allowed)

	w.at(utc("2027-02-01 00:00"))
	w.Equal(0, w.left(k))
	w.at(utc("2027-03-01 00:00"))
	w.Equal(20, w.left(k))
}

func aHugeDebtInACalendarDoesNotWrapAround(w *world) {
	for _, unit := range []Unit{Day, Week, Month} {
		k := w.key(string(unit), Calendar{Unit: unit, Zone: zone("Europe/Berlin")}.Limit(1))
		for range 3 {
			w.charge(k.Cost(math.MaxInt))
			w.wait(40 * day)
			w.Greater(w.take(k).RetryAfter, 50*year, unit)
		}
	}
}

func aHeldCallCountsInTheMonthWhereItPasses(w *world) {
	k := w.key("b", ratelimit.PerMonth(5))
	w.at(utc("2027-01-31 23:59"))
	w.passes(k.Cost(3))
	w.refused(time.Minute, k.Cost(3).HoldUpTo(59*sec))
	d := w.passedAfter(time.Minute, w.start(k.Cost(3).HoldUpTo(time.Minute)))
	w.Equal([]any{2, 28 * day}, []any{d.Remaining, d.Reset})
	w.refund(d, k.Cost(2))
	w.Equal(4, w.left(k))
}

func aRefundEndsWithItsCalendarWindow(w *world) {
	k := w.key("b", ratelimit.PerMonth(10))
	w.at(utc("2027-01-01 00:00"))
	first, second := w.passes(k.Cost(4)), w.passes(k.Cost(4))
	w.wait(31*day - w.tick)
	w.refund(first, k.Cost(4))
	w.Equal(6, w.left(k))
	w.wait(w.tick)
	w.passes(k.Cost(7))
	w.refund(second, k.Cost(4))
	w.Equal(3, w.left(k))
}

// monthlyFrom returns a draw under a limit of 10 a month, from the given day of the month.
func monthlyFrom(k ratelimit.Draw, date int) ratelimit.Draw {
	return k.Under(ratelimit.PerMonth(10).From(time.Date(2026, time.January, date, 0, 0, 0, 0, time.UTC)))
}

func aUseOutlivesAChangeOfAnchorUntilItsWindowEnds(w *world) {
	k := w.key("b", ratelimit.PerMonth(1))
	w.at(utc("2027-01-10 00:00"))
	w.passes(monthlyFrom(k, 25).Cost(6))
	moved := monthlyFrom(k, 15)
	w.Equal(4, w.passing(9, moved))
	w.refused(15*day, moved.Cost(5))
	w.wait(5 * day)
	w.Equal(4, w.passing(9, moved))
	w.wait(10 * day)
	w.Equal(6, w.passing(9, moved))
}

func aUseEndsWithItsWindowEvenIfTheNewOneIsLonger(w *world) {
	k := w.key("b", ratelimit.PerMonth(1))
	w.at(utc("2027-01-10 00:00"))
	w.passes(monthlyFrom(k, 15).Cost(6))
	moved := monthlyFrom(k, 25)
	w.passes(moved.Cost(3))
	w.passedAfter(5*day, w.start(moved.Cost(7).HoldUpTo(5*day)))
	w.refused(10*day, moved)
}

func aRefundAfterTwoChangesOfAnchorStaysOutOfTheNewWindow(w *world) {
	k := w.key("b", ratelimit.PerMonth(1))
	w.at(utc("2027-01-10 00:00"))
	d := w.passes(monthlyFrom(k, 11).Cost(4))
	w.passes(monthlyFrom(k, 12))
	moved := monthlyFrom(k, 25)
	w.passes(moved.Cost(5))
	w.refund(d, moved.Cost(4))
	w.wait(2 * day)
	w.Equal(5, w.left(moved))
}

func aChangeOfZoneForgivesNoDebt(w *world) {
	k := w.key("b", ratelimit.PerDay(10).In(time.UTC))
	w.charge(k.Cost(35))
	moved := k.Under(ratelimit.PerDay(10).In(zone("Asia/Tokyo")))
	w.take(moved)
	w.wait(16*time.Hour - w.tick) // past midnight in Tokyo, but not in UTC
	d := w.take(moved)
	w.Equal(35, d.Quotas()[0].Used)
	w.wait(d.RetryAfter - w.tick)
	w.refused(w.tick, moved)
	w.wait(w.tick)
	w.passes(moved)
}

func changesOfAnchorPayOffNoDebt(w *world) {
	limit := ratelimit.PerDay(10).In(time.UTC)
	k := w.key("b", limit)
	w.charge(k.Cost(500))
	for range 60 {
		k = k.Under(limit.From(w.Now().Add(2 * time.Second)))
		w.take(k.Cost(0))
		w.wait(time.Second)
	}
	w.wait(48 * time.Hour)
	w.Equal(500, w.take(k).Quotas()[0].Used)
}

func alternatingZonesGiveNoExtraTokens(w *world) {
	k, zones := w.key("b", ratelimit.PerDay(1)), [2]*time.Location{time.UTC, zone("Asia/Tokyo")}
	w.passes(k.Under(ratelimit.PerDay(3).In(zones[0])).Cost(3))
	for hour := range 16 {
		w.refused(time.Duration(16-hour)*time.Hour, k.Under(ratelimit.PerDay(3).In(zones[hour%2])))
		w.wait(time.Hour)
	}
	w.Equal(3, w.passing(5, k.Under(ratelimit.PerDay(3).In(zones[1]))))
}

func aChangeOfPeriodMovesWhatWasUsed(w *world) {
	b := w.Bucket("b", ratelimit.PerMonth(10))
	w.at(utc("2027-01-05 12:00")) // a Tuesday
	for wait, limit := range map[time.Duration]ratelimit.Limit{
		132 * time.Hour: ratelimit.PerWeek(10),
		11 * time.Hour:  ratelimit.PerDay(10).In(zone("Europe/Berlin")),
		12 * time.Hour:  ratelimit.PerDay(10).FixedWindow(),
		6 * time.Minute: ratelimit.PerHour(10),
	} {
		from, to := b.For("from", limit.String()), b.For("to", limit.String())
		w.passes(from.Under(limit).Cost(10), to.Cost(10))
		w.refused(26*day+12*time.Hour, from)
		w.refused(wait, to.Under(limit))
	}
}

func aStepBackIntoAnEarlierMonthCreatesNoTokens(w *world) {
	for _, step := range []time.Duration{2 * sec, time.Hour, 40 * day} {
		k := w.key(step.String(), ratelimit.PerMonth(10))
		w.at(utc("2027-02-01 00:00").Add(sec))
		w.passes(k.Cost(10))
		w.wait(-step)
		w.False(w.take(k).Allowed, step)
	}
}
