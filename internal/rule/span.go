package rule

import "math/bits"

// A span is a number of tokens, expressed as the ticks that they take to come back at some rate.
// Its exact value is ticks - slack/N, where slack is at least 0 and below the rate's N. Spans can
// be added and compared without a division.
type span struct{ ticks, slack int64 }

// over returns how many ticks must pass until s is no more than limit. The result
// is zero or negative if that is so already.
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

// whole returns the tokens of s, rounded up.
func (r *Rate) whole(s span) int64 {
	whole, part := r.tokens(s)
	return whole + min(part, 1)
}

// convert returns the tokens of s as a span of another rate, rounded up.
func (r *Rate) convert(s span, to *Rate) span {
	whole, part := r.tokens(s)
	hi, lo := bits.Mul64(uint64(part), uint64(to.D))
	q, rem := bits.Div64(hi, lo, uint64(r.D))
	return to.span(whole, int64(q+min(rem, 1)))
}

// add returns a + b, capped at the deepest debt.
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

// sub returns a - b, or no tokens if b is the larger.
func (r *Rate) sub(a, b span) span {
	s := span{a.ticks - b.ticks, a.slack - b.slack}
	if s.slack < 0 {
		s = span{s.ticks + 1, s.slack + r.N}
	}
	return s.after(0)
}
