package ratelimit_test

import (
	"archive/zip"
	"context"
	"go/build"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
)

var calendarUnits = []conformance.Unit{conformance.Day, conformance.Week, conformance.Month}

// everyZone returns the zones that come with Go.
func everyZone(t *testing.T) (zones []*time.Location) {
	t.Helper()
	archive, err := zip.OpenReader(filepath.Join(build.Default.GOROOT, "lib", "time", "zoneinfo.zip"))
	if err != nil {
		t.Skip("no list of zones:", err)
	}
	defer archive.Close()
	for _, file := range archive.File {
		loc, err := time.LoadLocation(file.Name)
		require.NoError(t, err)
		zones = append(zones, loc)
	}
	require.Greater(t, len(zones), 400)
	return zones
}

// clockChanges returns the moments at which the clocks of a zone change, between the starts of two years.
func clockChanges(loc *time.Location, from, to int) (changes []time.Time) {
	for at := time.Date(from, 1, 1, 0, 0, 0, 0, loc); ; {
		_, next := at.ZoneBounds()
		switch {
		case next.IsZero() || next.Year() >= to:
			return changes
		case next.After(at):
			changes, at = append(changes, next), next
		default: // as on the last day of some leap years
			at = at.Add(24 * time.Hour)
		}
	}
}

// anchorBeside returns an anchor whose windows begin at a local time that the
// given change of the clocks skips, or makes come twice.
func anchorBeside(change time.Time, unit conformance.Unit) time.Time {
	_, before := change.Add(-time.Second).Zone()
	_, after := change.Zone()
	shown := change.Add(time.Second).In(time.FixedZone("", before))
	if after < before {
		shown = shown.Add(-2 * time.Second)
	}
	year, month, day := shown.Date()
	if unit == conformance.Month {
		year--
	} else {
		day -= 14
	}
	return time.Date(year, month, day, shown.Hour(), shown.Minute(), shown.Second(), 0, change.Location())
}

// A windowChecker compares the ends of windows, as a limiter reports them, with those of the model.
type windowChecker struct {
	t      *testing.T
	clock  *handClock
	l      *ratelimit.Limiter
	bucket *ratelimit.Bucket
}

func newWindowChecker(t *testing.T, start time.Time) windowChecker {
	t.Helper()
	c := &handClock{start}
	l := ratelimit.New(ratelimit.WithClock(c))
	return windowChecker{t, c, l, l.Bucket("b", ratelimit.PerDay(1))}
}

// around checks the last instant before the window that holds at, and the first and the last within it.
func (w windowChecker) around(at time.Time, c conformance.Calendar) {
	window, limit := c.WindowOf(at), c.Limit(1)
	start, end := c.StartOf(window), c.StartOf(window+1)
	for _, want := range [][2]time.Time{{start.Add(-1), start}, {start, end}, {end.Add(-1), end}} {
		w.clock.now = want[0]
		d, err := w.l.Peek(context.Background(), w.bucket.For().Under(limit))
		if err != nil {
			w.t.Fatal(err)
		}
		if got := want[0].Add(d.Quotas()[0].Reset); !got.Equal(want[1]) {
			w.t.Fatalf("under %v, the window of %v ends at %v, and not at %v", limit, want[0].In(c.Zone), got.In(c.Zone), want[1].In(c.Zone))
		}
	}
}

// A window is of the usual length unless the clocks change in it. So this checks each
// of those, and elsewhere a sample that differs from zone to zone.
func TestWindowsBeginWhenTheClocksOfEveryZoneSay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, loc := range everyZone(t) {
		w := newWindowChecker(t, noon)
		for _, unit := range calendarUnits {
			plain := conformance.Calendar{Unit: unit, Zone: loc}
			for _, change := range clockChanges(loc, 2022, 2032) {
				w.around(change, plain)
				w.around(change, conformance.Calendar{Unit: unit, Zone: loc, Anchor: anchorBeside(change, unit)})
			}
			anchored := conformance.Calendar{Unit: unit, Zone: loc, Anchor: time.Date(2027, 1, 27+random.IntN(5), 0, 0, random.IntN(86_400), 0, time.UTC)}
			for year := 2022; year < 2032; year++ {
				w.around(time.Date(year, 1, 1, random.IntN(365*24), 0, 0, 0, time.UTC), []conformance.Calendar{plain, anchored}[random.IntN(2)])
			}
		}
	}
}

func TestWindowsFollowEachOtherThroughTheOddestYears(t *testing.T) {
	for name, year := range map[string]int{
		"Pacific/Apia":     2011, // skipped 30 December
		"America/St_Johns": 2006, // went back across midnight
		"Antarctica/Casey": 2010, // went back three hours, across midnight
		"Africa/Monrovia":  1972, // had an offset with seconds
		"Europe/Berlin":    2040, // is a leap year beyond the database's list of changes
	} {
		for _, unit := range calendarUnits {
			c := conformance.Calendar{Unit: unit, Zone: zone(name)}
			at := time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)
			w := newWindowChecker(t, at)
			for end := at.AddDate(1, 1, 0); at.Before(end); at = c.EndOf(at) {
				w.around(at, c)
			}
		}
	}
}

func TestALimitInEveryZonePrintsAndParsesInAnyLetterCase(t *testing.T) {
	for i, loc := range everyZone(t) {
		unit := calendarUnits[i%len(calendarUnits)]
		anchors := []time.Time{{}, noon, time.Date(1850, 3, 1, 0, 0, 0, 0, time.UTC)} // when offsets had seconds
		if changes := clockChanges(loc, 2027, 2028); len(changes) > 1 {
			anchors = append(anchors, changes[i%2].Add(-time.Second), changes[i%2])
		}
		for j, anchor := range anchors {
			limit := conformance.Calendar{Unit: unit, Zone: loc, Anchor: anchor}.Limit(1000).WithBurst(1000 + j%2)
			texts := []string{limit.String()}
			if j == 1 {
				texts = append(texts, strings.ToLower(texts[0]), strings.ToUpper(texts[0]))
			}
			for _, text := range texts {
				if parsed, err := ratelimit.ParseLimit(text); assert.NoError(t, err) {
					assert.Equal(t, limit, parsed, text)
				}
			}
		}
	}
}

func TestEveryKindOfLimitPrintsAndParsesInAnyLetterCase(t *testing.T) {
	const week = 7 * 24 * time.Hour
	for _, count := range []int{0, 1, 65, 1e9} {
		limits := []ratelimit.Limit{
			ratelimit.AtOnce(count), ratelimit.Per(count, week), ratelimit.Per(count, week).FixedWindow(), ratelimit.PerWeek(count).SlidingWindow(),
			ratelimit.Per(count, 30*24*time.Hour).SlidingWindow(), ratelimit.Per(count, 1500*time.Microsecond).SlidingWindow(), ratelimit.PerMinute(count).SlidingWindow(),
		}
		for _, unit := range calendarUnits {
			for _, offset := range []int{0, 1, -7, -1800, 19_800, 86_399, -86_399} {
				for _, anchor := range []time.Time{{}, time.Unix(0, 0), time.Date(1000, 1, 2, 0, 0, 0, 0, time.UTC), time.Date(8999, 12, 31, 0, 0, 0, 5, time.UTC)} {
					limits = append(limits, conformance.Calendar{Unit: unit, Zone: time.FixedZone("x", offset), Anchor: anchor}.Limit(count))
				}
			}
		}
		for _, limit := range limits {
			for _, text := range []string{limit.String(), strings.ToLower(limit.String()), strings.ToUpper(limit.String())} {
				if parsed, err := ratelimit.ParseLimit(text); assert.NoError(t, err) {
					assert.Equal(t, limit, parsed, text)
				}
			}
		}
	}
}
