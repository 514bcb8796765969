package conformance

import (
	"sort"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // for a host with no zone database

	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

// A Unit is the length of a calendar window.
type Unit string

// The units of a calendar.
const (
	Day   Unit = "day"
	Week  Unit = "week"
	Month Unit = "month"
)

// A Calendar is a model of calendar windows, built on [time.Date]. It numbers them in order.
type Calendar struct {
	Unit   Unit
	Zone   *time.Location
	Anchor time.Time // or zero
}

// Limit returns a limit of count tokens in each window of c.
func (c Calendar) Limit(count int) ratelimit.Limit {
	limit := ratelimit.PerDay(count)
	switch c.Unit {
	case Week:
		limit = ratelimit.PerWeek(count)
	case Month:
		limit = ratelimit.PerMonth(count)
	}
	return limit.From(c.Anchor).In(c.Zone)
}

// pattern returns the local time at which window 0 begins, as if it were in UTC.
func (c Calendar) pattern() time.Time {
	if c.Anchor.IsZero() {
		return time.Date(2024, time.January, 1, 0, 0, 0, 0, time.UTC) // a Monday
	}
	return reading(c.Anchor, c.Zone).Truncate(sec)
}

// StartOf returns the moment at which a window begins.
func (c Calendar) StartOf(window int) time.Time {
	p := c.pattern()
	switch c.Unit {
	case Day:
		p = p.AddDate(0, 0, window)
	case Week:
		p = p.AddDate(0, 0, 7*window)
	case Month:
		last := time.Date(p.Year(), p.Month()+time.Month(window)+1, 0, 0, 0, 0, 0, time.UTC)
		p = time.Date(last.Year(), last.Month(), min(p.Day(), last.Day()), p.Hour(), p.Minute(), p.Second(), 0, time.UTC)
	}
	return firstToShow(p, c.Zone)
}

// WindowOf returns the number of the window that t is in.
func (c Calendar) WindowOf(t time.Time) int {
	p := c.pattern()
	window := int((t.Unix() - p.Unix()) / 86_400)
	switch c.Unit {
	case Week:
		window /= 7
	case Month:
		window = 12*(t.Year()-p.Year()) + int(t.Month()-p.Month())
	}
	for c.StartOf(window).After(t) {
		window--
	}
	for !c.StartOf(window + 1).After(t) {
		window++
	}
	return window
}

// EndOf returns the end of the window that t is in.
func (c Calendar) EndOf(t time.Time) time.Time { return c.StartOf(c.WindowOf(t) + 1) }

// reading returns what the clocks of a zone show at t, as if that were in UTC.
func reading(t time.Time, zone *time.Location) time.Time {
	_, offset := t.In(zone).Zone()
	return t.UTC().Add(time.Duration(offset) * sec)
}

// firstToShow returns the first moment at which the clocks of a zone show the given reading or a later one.
func firstToShow(want time.Time, zone *time.Location) time.Time {
	// The offsets of the day before and the day after give the two moments that it may stand for.
	before, after := want.Add(-day), want.Add(day)
	first, last := want.Add(before.Sub(reading(before, zone))), want.Add(after.Sub(reading(after, zone)))
	if reading(first, zone).Equal(want) {
		return first
	}
	if reading(last, zone).Equal(want) {
		return last
	}
	// The clocks skip it, so the order of the two is reversed and the gap is between them.
	second := func(i int) time.Time { return last.Add(time.Duration(i) * sec) }
	return second(sort.Search(int(first.Sub(last)/sec), func(i int) bool { return reading(second(i), zone).After(want) }))
}

// zone returns a zone that the database has.
func zone(name string) *time.Location {
	loc, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return loc
}

// oddZones change their clocks soon after a world begins, at midnight, or by half an hour.
var oddZones = sync.OnceValue(func() []*time.Location {
	return []*time.Location{
		time.UTC, zone("Europe/Berlin"), zone("America/New_York"), zone("America/Havana"), zone("Africa/Cairo"),
		zone("Australia/Lord_Howe"), zone("Pacific/Kiritimati"), time.FixedZone("", -12_600),
	}
})

func anyUnit(t *rapid.T) Unit { return rapid.SampledFrom([]Unit{Day, Week, Month}).Draw(t, "unit") }

func anyCalendar(t *rapid.T, unit Unit) Calendar {
	zones := oddZones()
	c := Calendar{Unit: unit, Zone: zones[rapid.IntRange(0, len(zones)-1).Draw(t, "zone")]}
	if rapid.Bool().Draw(t, "anchored") {
		date, minutes := rapid.IntRange(1, 31).Draw(t, "anchor's day"), 30*rapid.IntRange(0, 47).Draw(t, "anchor's half hour")
		c.Anchor = time.Date(2026, time.January, date, 0, minutes, 0, 0, c.Zone)
	}
	return c
}

func anyLimitIn(t *rapid.T, c Calendar) ratelimit.Limit {
	count := rapid.OneOf(rapid.IntRange(1, 20), rapid.IntRange(1, 1e9)).Draw(t, "count")
	if rapid.IntRange(0, 3).Draw(t, "own burst") == 3 {
		return c.Limit(count).WithBurst(rapid.IntRange(1, 2*count).Draw(t, "burst"))
	}
	return c.Limit(count)
}

// A key moves between counts, anchors and zones. Each use counts until its own window ends.
// A key has room for one use beside its window's, so with more each may count until the last of them ends.
func changedCalendarsMatchALog(t *testing.T, s Subject) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		w, unit := newWorld(t, s), anyUnit(t)
		choices := [3]Calendar{anyCalendar(t, unit), anyCalendar(t, unit), anyCalendar(t, unit)}
		c, count := choices[0], 10
		k, log := w.key("b", ratelimit.PerSecond(1)), &useLog{w: w}
		for range rapid.IntRange(5, 25).Draw(t, "steps") {
			switch rapid.SampledFrom([]string{"take", "calendar", "count", "wait", "end", "refund"}).Draw(t, "action") {
			case "calendar":
				c = choices[rapid.IntRange(0, 2).Draw(t, "calendar")]
			case "count":
				count = rapid.SampledFrom([]int{4, 10, 30}).Draw(t, "count")
			case "wait":
				w.wait(anyPause(t, c.Limit(1).Period()/2))
			case "end":
				w.wait(log.untilNextIsBack() - time.Duration(rapid.IntRange(0, 1).Draw(t, "early"))*time.Microsecond)
			case "refund":
				log.refundAny(t, k.Under(c.Limit(count)))
			}
			end, cost := c.EndOf(w.Now()), rapid.IntRange(1, 4).Draw(t, "cost")
			log.blur(end, count)
			draw := k.Under(c.Limit(count)).Cost(cost)
			d := w.take(draw)
			if log.checkDecision(d, cost, count); d.Allowed {
				log.add(d, cost, end, end)
			}
			log.checkUsed(d.Quotas()[0])
		}
	})
}

// blur lets the uses come back as late as the last of them, if those that do not fit
// the current window and its count end at two times or more.
func (l *useLog) blur(current time.Time, count int) {
	ends, last := map[int64]bool{}, time.Time{}
	if l.used(latest) > count {
		ends[current.Unix()] = true
	}
	for _, u := range l.uses {
		if u.latest.After(l.w.Now()) && (!u.back.Equal(current) || !u.latest.Equal(current)) {
			ends[u.back.Unix()] = true
		}
		if u.latest.After(last) {
			last = u.latest
		}
	}
	for _, u := range l.uses {
		if len(ends) > 1 && u.latest.After(l.w.Now()) {
			u.latest = last
		}
	}
}
