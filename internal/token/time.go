// Package token is the arithmetic of one key in one bucket. It is exact and
// pure: a state, a rate and a time go in, and a state and a result come out.
//
// What a key has used is held as the time that it takes to come back, a whole
// number of ticks less a fraction. A tick is the store's resolution for a
// continuous rate and the whole period for a fixed window, so one rule serves
// both. redisstore/take.lua repeats that rule.
package token

// A Time is one reading of a clock, in nanoseconds.
type Time struct {
	Mono   int64 // never goes back; continuous refill runs on it
	Steady int64 // the wall clock without its long steps back; windows run on it
	Skew   int64 // Steady - Skew is Unix time
	Lag    int64 // how long time stands still while a clock that stepped back catches up
}

// Add returns the time d nanoseconds later.
func (t Time) Add(d int64) Time {
	return Time{t.Mono + d, t.Steady + d, t.Skew, t.Lag}
}

// After returns the time when the wall clock has run for d more nanoseconds.
func (t Time) After(d int64) Time {
	stood := min(d, t.Lag)
	t.Lag -= stood
	return t.Add(d - stood)
}

// Unix returns what the wall clock shows, in nanoseconds.
func (t Time) Unix() int64 { return t.Steady - t.Skew - t.Lag }
