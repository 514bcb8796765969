package rule

import "time"

// MaxLag is the longest step back of a clock that is waited out: time stands still until the clock
// has caught up. After a longer one, counting goes on from the new time.
const MaxLag = int64(5 * time.Second)

// A Time is one reading of a clock, in nanoseconds.
type Time struct {
	Mono   int64 // never goes back; continuous refill runs on it
	Steady int64 // the wall clock without its long steps back; fixed windows run on it
	Skew   int64 // Steady - Skew is Unix time
	Lag    int64 // how long time will stand still, because the clock has stepped back
}

// Add returns the time d nanoseconds later.
func (t Time) Add(d int64) Time {
	return Time{t.Mono + d, t.Steady + d, t.Skew, t.Lag}
}

// After returns the time once a timer of d nanoseconds has fired. Unlike Add, it
// spends the first part of d on the lag.
func (t Time) After(d int64) Time {
	stood := min(d, t.Lag)
	t.Lag -= stood
	return t.Add(d - stood)
}

// Timer returns t on the scale that timers measure, which keeps running during a lag.
func (t Time) Timer() int64 { return t.Mono - t.Lag }

// Unix returns what the wall clock shows.
func (t Time) Unix() int64 { return t.Steady - t.Skew - t.Lag }
