package rule

import (
	"sync/atomic"
	"time"
)

// The periods that a [Calendar] can have. Real months vary in length, so Month only names the
// period and serves to compare the speed of rates.
const (
	Day   = int64(24 * time.Hour)
	Week  = 7 * Day
	Month = 30 * Day
)

const (
	second     = int64(time.Second)
	daySeconds = Day / second
)

// A Calendar divides time into days, weeks or months that begin at one time of day in a zone.
// Windows begin on whole seconds. They are numbered in order, from about 1970.
type Calendar struct {
	// recent caches the last window that was looked up. Its high bits are the window's end in Unix
	// seconds, and its low lengthBits are the window's length.
	recent atomic.Int64

	zone   *time.Location
	period int64
	day    int32 // the day of the month; for weeks, the days after a Thursday, as 1 January 1970 was one
	clock  int32 // the time of day, in seconds
}

// lengthBits is how many bits of [Calendar.recent] hold a window's length in seconds.
const lengthBits = 23

// Init makes c the calendar whose windows begin on the day, and at the time of day, that
// anchor shows in zone. For the zero anchor they begin at midnight, on Monday or the 1st.
func (c *Calendar) Init(period int64, zone *time.Location, anchor time.Time) {
	if !anchor.IsZero() { // the zero time is itself midnight on Monday the 1st
		anchor = anchor.In(zone)
	}
	hour, minute, sec := anchor.Clock()
	c.zone, c.period, c.clock = zone, period, int32(hour*3600+minute*60+sec)
	switch period {
	case Week:
		c.day = int32(anchor.Weekday() - time.Thursday)
	case Month:
		c.day = int32(anchor.Day())
	}
}

// Window returns the bounds of the window that holds t. All are Unix nanoseconds.
func (c *Calendar) Window(t int64) (start, end int64) {
	recent := c.recent.Load()
	end = recent >> lengthBits * second
	if start = end - recent&(1<<lengthBits-1)*second; start <= t && t < end {
		return start, end
	}
	n := c.number(t)
	from, to := c.start(n), c.start(n+1)
	c.recent.Store(to<<lengthBits | (to - from))
	return from * second, to * second
}

// later returns the end of the nth window after the one that holds t.
func (c *Calendar) later(t, n int64) int64 { return c.start(c.number(t)+n+1) * second }

// between returns how many windows begin after from, up to and including to.
func (c *Calendar) between(from, to int64) int64 { return c.number(to) - c.number(from) }

// number returns the number of the window that holds t.
func (c *Calendar) number(t int64) int64 {
	t = floorDiv(t, second)
	n := floorDiv(t, c.period/second)
	if c.period == Month {
		year, month, _ := time.Unix(t, 0).UTC().Date()
		n = int64(year-1970)*12 + int64(month-1)
	}
	for c.start(n) > t {
		n--
	}
	for c.start(n+1) <= t {
		n++
	}
	return n
}

// start returns the Unix second at which window n begins. In a month that is too short for the
// anchor's day, the window begins on the last day.
func (c *Calendar) start(n int64) int64 {
	days := n*(c.period/Day) + int64(c.day)
	if c.period == Month {
		last := time.Date(1970, time.Month(n+2), 0, 0, 0, 0, 0, time.UTC)
		days = last.Unix()/daySeconds - int64(max(last.Day()-int(c.day), 0))
	}
	return c.firstShowing(days*daySeconds + int64(c.clock))
}

// firstShowing returns the first Unix second at which the zone's clocks show the time local, or
// have jumped past it. time.Date will not do, because its result is unspecified for a time that is
// skipped or repeated.
func (c *Calendar) firstShowing(local int64) int64 {
	for from := local - daySeconds; ; { // no zone is a day ahead of UTC
		t := time.Unix(from, 0).In(c.zone)
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		at, until := max(local-int64(offset), from), change.Unix()
		if until <= from { // ZoneBounds gives such an end on the last day of some leap years
			until = from + 3600
		}
		if change.IsZero() || at < until {
			return at
		}
		from = until
	}
}

func floorDiv(a, b int64) int64 { return (a - floorMod(a, b)) / b }

func floorMod(a, b int64) int64 { return (a%b + b) % b }
