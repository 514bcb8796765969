package ratelimit

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/rule"
)

// A Limit is a count of tokens per period, and a burst: the most that a bucket
// holds. Limits are comparable values, and have a text form; see [ParseLimit].
//
// Counts and bursts go up to 10^12 and periods from 1 ms to 366 days, and a bucket
// must fill within 100 years. A count of 0 refuses everything. The zero Limit is
// not valid.
type Limit struct {
	count, burst int
	period       time.Duration
	window       bool
	unlimited    bool
}

// Unlimited admits everything, stores nothing and is left out of the headers.
var Unlimited = Limit{unlimited: true}

const (
	day       = 24 * time.Hour
	maxCount  = 1_000_000_000_000
	minPeriod = time.Millisecond
	maxPeriod = 366 * day
	maxFill   = 100 * rule.Year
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

// PerDay is Per(count, 24*time.Hour).
func PerDay(count int) Limit { return Per(count, day) }

// WithBurst returns l with a bucket that holds burst tokens.
func (l Limit) WithBurst(burst int) Limit {
	if !l.unlimited {
		l.burst = burst
	}
	return l
}

// FixedWindow returns l with its tokens coming back all at once, at each whole
// multiple of the period in UTC: each clock minute, each midnight.
func (l Limit) FixedWindow() Limit {
	l.window = !l.unlimited
	return l
}

// Count returns the tokens that come back in a period. It is 0 for [Unlimited].
func (l Limit) Count() int { return l.count }

// Period returns the time in which Count tokens come back.
func (l Limit) Period() time.Duration { return l.period }

// Burst returns the most tokens that a bucket holds.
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
	case l.unlimited:
	case l == Limit{}:
		return errors.New("the limit is not set: write one such as PerMinute(100), or Unlimited")
	case l.count < 0:
		fault = "the count is negative: write 0 to refuse everything, or unlimited to admit everything"
	case int64(l.count) > maxCount || int64(l.burst) > maxCount:
		fault = "counts and bursts go up to 10^12: count in a larger unit"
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
	burst, count := uint64(l.burst), uint64(l.count)
	if l.window {
		burst, count = (burst+count-1)/count, 1
	}
	hi, lo := bits.Mul64(burst, uint64(l.period))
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
