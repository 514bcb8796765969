package ratelimit

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/rule"
	"github.com/ratelimit/ratelimit/internal/zone"
)

// A Limit is a count of tokens that come back in each period, and a burst: the most tokens that
// a key can have. Limits are comparable values, and have a text form; see [ParseLimit].
//
// Limits come in three families, and those of one bucket are all of the same: limits that
// refill (continuously, or in fixed or calendar windows), sliding windows, and calls in flight.
//
// Counts and bursts go up to 10^12 and periods from 1 ms to 366 days, and an empty key
// must be full within 100 years. A count of 0 refuses everything. The zero Limit is
// not valid, and neither is a combination with no meaning, such as a sliding window with a burst.
type Limit struct {
	// The compiler keeps a value of up to four words in registers.
	count, burst int
	period       time.Duration
	traits       traits
}

// traits are what the methods of a Limit have asked for. [Limit.validate] says if they go together.
// Above the flags come the zone, and then the anchor in Unix seconds.
type traits int64

const (
	unlimited traits = 1 << iota
	fixed
	calendar // its windows follow a zone and an anchor
	monthly
	anchored
	sliding
	inFlight
)

const (
	zoneShift, anchorShift = 7, 7 + zone.Bits

	zoneBits   traits = 1<<anchorShift - 1<<zoneShift
	anchorBits traits = -1 << anchorShift
)

func (l Limit) is(t traits) bool { return l.traits&t != 0 }

func (l Limit) zone() zone.ID { return zone.ID(l.traits << (64 - anchorShift) >> (64 - zone.Bits)) }
func (l Limit) anchor() int64 { return int64(l.traits >> anchorShift) }

// family returns sliding, inFlight, or fixed for a limit that refills. It is 0 for Unlimited.
func (l Limit) family() traits {
	if l.is(unlimited | sliding | inFlight) {
		return l.traits & (sliding | inFlight)
	}
	return fixed
}

// Unlimited admits everything, stores nothing and is left out of the headers.
var Unlimited = Limit{traits: unlimited}

const (
	day                     = 24 * time.Hour
	week                    = 7 * day
	maxCount                = 1_000_000_000_000
	minPeriod               = time.Millisecond
	maxPeriod               = 366 * day
	firstAnchor, lastAnchor = -30_610_224_000, 221_876_928_000 // the years 1000 to 9000, in Unix seconds
	maxFill                 = 100 * rule.Year
)

// Per returns a limit of count tokens a period, which come back continuously.
// Its burst is count.
func Per(count int, period time.Duration) Limit {
	return Limit{count: count, burst: count, period: period}
}

// PerSecond is Per(count, time.Second).
func PerSecond(count int) Limit { return Per(count, time.Second) }

// PerMinute is Per(count, time.Minute).
func PerMinute(count int) Limit { return Per(count, time.Minute) }

// PerHour is Per(count, time.Hour).
func PerHour(count int) Limit { return Per(count, time.Hour) }

// PerDay is Per(count, 24*time.Hour), so its tokens come back continuously. For a day that
// ends at midnight, add [Limit.In].
func PerDay(count int) Limit { return Per(count, day) }

// PerWeek returns a limit of count tokens in each calendar week. A week begins on Monday at
// midnight UTC, unless [Limit.In] or [Limit.From] says otherwise.
func PerWeek(count int) Limit { return Per(count, week).In(time.UTC) }

// PerMonth returns a limit of count tokens in each calendar month. A month begins on the 1st at
// midnight UTC, unless [Limit.In] or [Limit.From] says otherwise.
func PerMonth(count int) Limit {
	return Limit{count: count, burst: count, period: time.Duration(rule.Month), traits: fixed | calendar | monthly}
}

// WithBurst returns l with another burst, which is the most tokens that a key can have, and so
// can spend at once. The default is the count.
func (l Limit) WithBurst(burst int) Limit {
	if !l.is(unlimited) {
		l.burst = burst
	}
	return l
}

// FixedWindow returns l with its tokens coming back all at once, at each whole
// multiple of the period in UTC: each clock minute, each midnight. A calendar window stays as it is.
func (l Limit) FixedWindow() Limit {
	if !l.is(unlimited) {
		l.traits |= fixed
	}
	return l
}

// In returns l with fixed windows that follow the clocks of a time zone, so that a day may have 23
// or 25 hours. The period must be a day, a week or a month. [time.Local] is not valid, as
// servers may differ in it.
//
// If a key's zone or anchor changes, what it has used counts until the window that it was used in ends.
func (l Limit) In(loc *time.Location) Limit { return l.in(zone.Of(loc)) }

func (l Limit) in(id zone.ID) Limit {
	if !l.is(unlimited) {
		l.traits = l.traits&^zoneBits | fixed | calendar | traits(id)<<zoneShift&zoneBits
	}
	return l
}

// From returns l with fixed windows that are counted from anchor, such as the moment when a customer
// signed up. The period must be a day, a week or a month. The zero time stands for the default start.
//
// Each window begins on the anchor's day of the week or the month, at its time of day, to the second.
// The day and the time are read in the zone of [Limit.In], or else in UTC; the zone of anchor itself
// plays no part. In a month that lacks the day, the window begins on the last day. If the clocks skip
// the time, it begins just after the gap. If they show the time twice, it begins at the first.
func (l Limit) From(anchor time.Time) Limit {
	if l.is(unlimited) {
		return l
	}
	l.traits = l.traits&^(anchored|anchorBits) | fixed | calendar
	if !anchor.IsZero() {
		l.traits |= anchored | traits(min(max(anchor.Unix(), firstAnchor-1), lastAnchor+1))<<anchorShift
	}
	return l
}

// anchorTime returns the anchor in the zone of l, or the zero time.
func (l Limit) anchorTime() time.Time {
	if !l.is(anchored) {
		return time.Time{}
	}
	return time.Unix(l.anchor(), 0).In(l.zone().Location())
}

// SlidingWindow returns l as a limit that never admits more than its count in any span of one
// period: each token comes back one period after it was taken. Up to a count of 64 that is
// exact. Above it a token may come back up to a fiftieth of the period late, so that a key
// takes under 1 KB.
func (l Limit) SlidingWindow() Limit {
	if l == PerWeek(l.count) { // any seven days
		l.traits = 0
	}
	if !l.is(unlimited) {
		l.traits |= sliding
	}
	return l
}

// Count returns the tokens that come back in a period, or the places of [AtOnce]. It is 0 for [Unlimited].
func (l Limit) Count() int { return l.count }

// Period returns the time in which Count tokens come back. It is 30 days for [PerMonth],
// whose windows differ in length, and 0 for [AtOnce].
func (l Limit) Period() time.Duration { return l.period }

// Burst returns the most tokens that a key can have.
func (l Limit) Burst() int { return l.burst }

// Validate returns nil if a bucket can use l. Otherwise its error says what is wrong
// and how to mend it. Use it on a limit that is built from outside values, such as a
// row of a database. A shared store may also need a period of whole microseconds.
func (l Limit) Validate() error {
	if err := l.validate(); err != nil {
		return fmt.Errorf("ratelimit: %w", err)
	}
	return nil
}

func (l Limit) validate() error {
	var fault string
	switch {
	case l.is(unlimited):
	case l == Limit{}:
		return errors.New("the limit is not set: write one such as PerMinute(100), or Unlimited")
	case l.count < 0:
		fault = "the count is negative: write 0 to refuse everything, or unlimited to admit everything"
	case int64(l.count) > maxCount || int64(l.burst) > maxCount:
		fault = "counts and bursts go up to 10^12: count in a larger unit"
	case l.is(inFlight):
		if l != AtOnce(l.count) {
			fault = "calls in flight have no burst and no window: write AtOnce alone, and chain another bucket for a rate"
		}
	case l.is(sliding) && l.is(fixed):
		fault = "a window cannot be both sliding and fixed, as a calendar's is: write a sliding one as in Per(1000, 30*24*time.Hour).SlidingWindow()"
	case l.is(sliding) && l.burst != l.count:
		fault = "a sliding window holds just its count: leave out the burst"
	case l.is(calendar) && !l.is(monthly) && l.period != day && l.period != week:
		fault = "only a day, a week or a month can have a zone or an anchor: for another period, write FixedWindow alone"
	case l.zone() == zone.Local:
		fault = "servers may differ in their local zone: name one, as with time.LoadLocation"
	case l.zone() == zone.Missing:
		fault = "the zone is nil, or its offset is 24 hours or more: pass one from time.LoadLocation"
	case l.is(anchored) && (l.anchor() < firstAnchor || l.anchor() > lastAnchor):
		fault = "the anchor is not in the years 1000 to 9000: check where it comes from"
	case l.period < minPeriod:
		fault = "the shortest period is 1ms: write a longer one, such as time.Second, with a larger count"
	case l.period > maxPeriod:
		fault = "the longest period is 366 days: write a shorter one, with a smaller count"
	case l.count == 0 && l.burst != 0:
		fault = "a count of 0 never refills: leave out the burst, or raise the count"
	case l.count > 0 && l.burst < 1:
		fault = "the burst is the most that the bucket holds: write 1 or more, or leave it out"
	case l.fillsTooSlowly():
		fault = "it takes over 100 years to fill: lower the burst, or raise the count"
	default:
		if count, window := l.advertised(); count > field.MaxInteger || window > field.MaxInteger {
			fault = "it takes more than 15 digits to advertise: write a period of whole seconds"
		}
	}
	if fault != "" {
		return fmt.Errorf("limit %q: %s", l, fault)
	}
	return nil
}

func (l Limit) fillsTooSlowly() bool {
	if l.count == 0 {
		return false
	}
	burst, count, period := uint64(l.burst), uint64(l.count), uint64(l.period)
	if l.is(calendar) && burst > count { // the rule counts each of its windows as longer
		period = uint64(rule.NewCalendarRate(1, int64(l.period), 1).Tick)
	}
	if l.is(fixed) {
		burst, count = (burst+count-1)/count, 1
	}
	hi, lo := bits.Mul64(burst, period)
	maxHi, maxLo := bits.Mul64(count, maxFill)
	return hi > maxHi || hi == maxHi && lo > maxLo
}

// advertised returns the same rate as a count per whole number of seconds, which is
// how headers give it. A count that is too large for a header may not be exact.
func (l Limit) advertised() (count, seconds int64) {
	g := rule.GCD(int64(l.period), int64(time.Second))
	scale := int64(time.Second) / g
	return min(int64(l.count), field.MaxInteger/scale+1) * scale, int64(l.period) / g
}

// rate returns a valid limit that is not Unlimited as a rate, for a store that counts time in units of resolution.
func (l Limit) rate(resolution time.Duration) rule.Rate {
	count, period, burst := int64(l.count), int64(l.period), int64(l.burst)
	switch {
	case l.is(inFlight):
		return rule.NewInFlightRate(count)
	case l.is(sliding):
		return rule.NewSlidingRate(count, period)
	case l.is(calendar):
		return rule.NewCalendarRate(count, period, burst)
	}
	return rule.NewRate(count, period, burst, l.is(fixed), int64(resolution))
}
