package token

import "math/bits"

const (
	// Year is 365.25 days, in nanoseconds.
	Year = 31_557_600_000_000_000

	// A key's use is capped at both of these, which keeps every number here
	// within 63 bits and every number in Lua within 53.
	deepestTime   = 120 * Year
	deepestTokens = 1_000_000_000_000_000
)

// A Rate is a limit prepared for arithmetic: N tokens come back every D ticks,
// up to Burst. It does not change once made.
type Rate struct {
	N, D, Burst int64
	Tick        int64 // in nanoseconds
	Window      bool  // ticks are windows of the wall clock

	one, all, allButOne span
	deepest             int64   // the most ticks that a key can owe
	perBurst            float64 // 1 / (Burst * D)
}

// NewRate returns the rate of count tokens a period. Count and burst are at most
// 10^12, and period is a multiple of resolution. A count of 0 holds nothing.
func NewRate(count, period, burst int64, window bool, resolution int64) Rate {
	r := Rate{N: max(count, 1), D: 1, Burst: burst, Tick: period, Window: window}
	if !window {
		g := GCD(r.N, period/resolution)
		r.N, r.D, r.Tick = r.N/g, period/resolution/g, resolution
	}
	r.perBurst = 1 / (float64(max(burst, 1)) * float64(r.D))
	r.deepest = deepestTime / r.Tick
	r.deepest = r.span(deepestTokens, 0).ticks
	r.one, r.all, r.allButOne = r.span(1, 0), r.span(burst, 0), r.span(max(burst-1, 0), 0)
	return r
}

// GCD returns the greatest common divisor of two positive numbers.
func GCD(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// TimeFor returns how long tokens take to come back, rounded down to a tick,
// or 120 years if that is less.
func (r *Rate) TimeFor(tokens int64) int64 {
	s := r.span(tokens, 0)
	return (s.ticks - min(s.slack, 1)) * r.Tick
}

// MaxHold returns the longest wait whose tokens can still be recorded.
func (r *Rate) MaxHold() int64 { return max(r.deepest-r.all.ticks-1, 0) * r.Tick }

// time returns now on the rate's own clock.
func (r *Rate) time(now Time) int64 {
	if r.Window {
		return now.Steady
	}
	return now.Mono
}

// clock returns the same, and how far into a tick it is.
func (r *Rate) clock(now Time) (t, into int64) {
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

func (r *Rate) fasterThan(o *Rate) bool {
	rHi, rLo := bits.Mul64(uint64(r.N), uint64(o.D*o.Tick))
	oHi, oLo := bits.Mul64(uint64(o.N), uint64(r.D*r.Tick))
	return rHi > oHi || rHi == oHi && rLo > oLo
}

// A span is a number of tokens, as the ticks that they take to come back:
// exactly ticks - slack/N, with slack below N.
type span struct{ ticks, slack int64 }

// over returns how many ticks must pass until s is no more than limit. It is
// zero or negative if that is so already.
func (s span) over(limit span) int64 {
	if s.slack < limit.slack {
		return s.ticks - limit.ticks + 1
	}
	return s.ticks - limit.ticks
}

// after returns what is left of s once ticks have passed.
func (s span) after(ticks int64) span {
	if s.ticks <= ticks {
		return span{}
	}
	return span{s.ticks - ticks, s.slack}
}

// span returns the span of whole + part/D tokens, capped at the deepest debt.
func (r *Rate) span(whole, part int64) span {
	hi, lo := bits.Mul64(uint64(whole), uint64(r.D))
	lo, carry := bits.Add64(lo, uint64(part+r.N-1), 0)
	if hi += carry; hi < uint64(r.N) {
		if q, rem := bits.Div64(hi, lo, uint64(r.N)); q <= uint64(r.deepest) {
			return span{int64(q), r.N - 1 - int64(rem)}
		}
	}
	return span{r.deepest, 0}
}

// tokens is the inverse of span.
func (r *Rate) tokens(s span) (whole, part int64) {
	hi, lo := bits.Mul64(uint64(s.ticks), uint64(r.N))
	lo, borrow := bits.Sub64(lo, uint64(s.slack), 0)
	q, rem := bits.Div64(hi-borrow, lo, uint64(r.D))
	return int64(q), int64(rem)
}

// left returns the whole tokens that are left when s is in use, never below 0.
func (r *Rate) left(s span) int64 {
	whole, part := r.tokens(s)
	return max(r.Burst-whole-min(part, 1), 0)
}

// wait returns the time until ticks have ended, the first of which is under way.
func (r *Rate) wait(ticks, into int64, now Time) int64 {
	if ticks <= 0 {
		return 0
	}
	return ticks*r.Tick - into + now.Lag
}

// convert returns the same tokens as a span of another rate, rounded up.
func (r *Rate) convert(s span, to *Rate) span {
	whole, part := r.tokens(s)
	hi, lo := bits.Mul64(uint64(part), uint64(to.D))
	q, rem := bits.Div64(hi, lo, uint64(r.D))
	return to.span(whole, int64(q+min(rem, 1)))
}

func (r *Rate) add(a, b span) span {
	s := span{a.ticks + b.ticks, a.slack + b.slack}
	if s.slack >= r.N {
		s = span{s.ticks - 1, s.slack - r.N}
	}
	if s.ticks > r.deepest {
		return span{r.deepest, 0}
	}
	return s
}

func (r *Rate) sub(a, b span) span {
	s := span{a.ticks - b.ticks, a.slack - b.slack}
	if s.slack < 0 {
		s = span{s.ticks + 1, s.slack + r.N}
	}
	return s.after(0)
}
