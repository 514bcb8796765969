package rule

import "math/bits"

const (
	// Year is 365.25 days, in nanoseconds.
	Year = 31_557_600_000_000_000

	// MaxTokens is the most tokens that a key can owe. A larger cost counts as this many.
	MaxTokens = 1_000_000_000_000_000

	// maxDebt is the longest that a key can take to fill. With MaxTokens it keeps
	// every number here within 63 bits, and every number in Redis's Lua within 53.
	maxDebt = 120 * Year
)

// A Kind says which arithmetic a [Rate] follows.
type Kind uint8

// The kinds. The first two are one family: a key can go from either to the other.
const (
	Even       Kind = iota // continuous refill, or fixed windows of equal length
	ByCalendar             // see calendarlevel.go
	Sliding                // see sliding.go
	InFlight               // see inflight.go
	penalty                // not a limit: it marks the state of a [Penalty]
)

// A Rate is a limit prepared for arithmetic: N tokens come back every D ticks, up
// to Burst. It does not change once made.
type Rate struct {
	N, D, Burst int64
	Tick        int64 // in nanoseconds
	Window      bool  // each tick is a window of the wall clock
	Kind        Kind

	one, allButOne span    // the spans of 1 and of Burst-1 tokens, precomputed for the usual draw
	deepest        int64   // the most ticks that a key can owe
	perBurst       float64 // 1 / (Burst * D)

	Period          int64     // the time of D ticks, or else that of a calendar or a sliding window
	Calendar        *Calendar // see [Rate.On]
	withoutCalendar *Rate     // see [Rate.WithoutCalendar]
}

// NewRate returns the rate of count tokens in each period, as fixed windows if window is set. Count
// and burst are at most 10^12. Period is a multiple of resolution, the smallest unit of time that
// the store counts in. A rate with a burst of 0 has no tokens to give.
func NewRate(count, period, burst int64, window bool, resolution int64) Rate {
	r := Rate{N: max(count, 1), D: 1, Burst: burst, Tick: period, Window: window}
	if !window {
		g := GCD(r.N, period/resolution)
		r.N, r.D, r.Tick = r.N/g, period/resolution/g, resolution
	}
	r.Period, r.perBurst = r.D*r.Tick, 1/(float64(max(burst, 1))*float64(r.D))
	r.deepest = maxDebt / r.Tick
	r.deepest = r.span(MaxTokens, 0).ticks
	r.one, r.allButOne = r.span(1, 0), r.span(max(burst-1, 0), 0)
	return r
}

// GCD returns the greatest common divisor of two positive numbers.
func GCD(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Refills reports whether r is of the family of continuous limits and windows.
func (r *Rate) Refills() bool { return r.Kind <= ByCalendar }

// FillTime returns how long an empty key takes to become full. For calls in flight, which do not
// refill, it is a nanosecond.
func (r *Rate) FillTime() int64 {
	if !r.Refills() {
		return r.Period
	}
	return r.Span(r.Burst)
}

// Deepest returns the longest that a key in debt can take to get all of its tokens back.
func (r *Rate) Deepest() int64 { return r.deepest * r.Tick }

// MaxHold returns the longest wait whose tokens can still be recorded as a debt.
func (r *Rate) MaxHold() int64 {
	if !r.Refills() { // a held call reserves nothing
		return 100 * Year
	}
	return max(r.deepest-r.span(r.Burst, 0).ticks-1, 0) * r.tickTime()
}

// tickTime returns about how long a tick lasts in real time, which under a calendar is less than
// Tick.
func (r *Rate) tickTime() int64 {
	if r.Kind == ByCalendar {
		return r.Period
	}
	return r.Tick
}

// time returns now on the clock that r runs on.
func (r *Rate) time(now Time) int64 {
	switch {
	case !r.Window:
		return now.Mono
	case r.Kind == Even:
		return now.Steady
	}
	return now.Steady - now.Skew
}

// clock returns now on the clock that r runs on, and how long ago the current tick began. r must
// not be a calendar's rate.
func (r *Rate) clock(now *Time) (t, into int64) {
	if r.Tick == 1 {
		return now.Mono, 0
	}
	t, into = now.Mono, now.Mono
	if r.Window {
		t, into = now.Steady, now.Steady-now.Skew
	}
	if into %= r.Tick; into < 0 {
		into += r.Tick
	}
	return t, into
}

// Outranks reports whether r is an Even rate with the same tick as o, and is either faster, or as
// fast with a larger burst.
func (r *Rate) Outranks(o *Rate) bool {
	return r.Kind == Even && r.Tick == o.Tick && (r.fasterThan(o) || !o.fasterThan(r) && r.Burst > o.Burst)
}

// Span returns the time that tokens take to come back.
func (r *Rate) Span(tokens int64) int64 { return r.span(tokens, 0).ticks * r.Tick }

func (r *Rate) fasterThan(o *Rate) bool {
	rHi, rLo := bits.Mul64(uint64(r.N), uint64(o.Period))
	oHi, oLo := bits.Mul64(uint64(o.N), uint64(r.Period))
	return rHi > oHi || rHi == oHi && rLo > oLo
}
