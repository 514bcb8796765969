package client

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit/internal/field"
)

// A refill counts the tokens of a bucket to which they come back at a steady rate.
type refill struct{ tokens *rate.Limiter }

// delay returns how long it will be until there are tokens for n calls.
func (f *refill) delay(now time.Time, n int) time.Duration {
	lack := float64(n) - f.tokens.TokensAt(now)
	if lack <= 0 {
		return 0
	}
	// The extra microsecond keeps rounding from making a call early.
	return timeFor(lack, float64(f.tokens.Limit())) + time.Microsecond
}

// corrected returns a refill that agrees with r. That is f itself, unless f is nil or r proves its count wrong.
func (f *refill) corrected(r *reading) *refill {
	burst, accrued := r.limit, 0.0
	if r.style == styleNamed {
		// This style states no burst, so take the most that the bucket is known to have held.
		burst = r.remaining + 1
		if f != nil && f.tokens.Limit() == rate.Limit(r.perSecond) {
			burst = max(burst, int64(f.tokens.Burst()))
		}
		// Enough of the next token has accrued for it to be whole at the reset.
		if r.reset != absent {
			accrued = max(1-r.reset.Seconds()*r.perSecond, 0)
		}
	}
	size := int(min(max(burst, 1), math.MaxInt32))

	least := float64(r.least()) + accrued
	if f == nil {
		return newRefill(r, size, least)
	}
	// most is the highest count that agrees with r. It assumes that the server answered at once. It also assumes
	// that the server had counted every call, except those that were sent later and are still unanswered. If
	// the server had counted those too, their responses will raise the count again.
	most := float64(r.remaining-min(r.later, r.unanswered)) + r.perSecond*r.at.Sub(r.sentAt).Seconds()
	switch have := f.tokens.TokensAt(r.at); {
	case have >= most+1: // the reported count is rounded down
		return newRefill(r, size, max(math.Floor(most), least))
	case have < min(least, float64(size)):
		return newRefill(r, size, least)
	case f.tokens.Limit() != rate.Limit(r.perSecond) || f.tokens.Burst() != size:
		f.tokens.SetLimitAt(r.at, rate.Limit(r.perSecond))
		f.tokens.SetBurstAt(r.at, size)
	}
	return f
}

// newRefill returns a refill that has the rate of r and starts with the given tokens. A negative number is a debt.
func newRefill(r *reading, burst int, tokens float64) *refill {
	// Calls that are under way can take only what comes back before they arrive, so a debt is small.
	debt := min(math.Floor(r.perSecond), float64(burst))
	tokens = min(max(tokens, -debt), float64(burst))
	whole := math.Floor(tokens)
	// A rate.Limiter spends only whole tokens. To give it the fraction, start it early enough for that to accrue.
	start, n := r.at.Add(-timeFor(tokens-whole, r.perSecond)), int(whole)
	f := &refill{rate.NewLimiter(rate.Limit(r.perSecond), burst)}
	f.tokens.ReserveN(start, burst-max(n, 0))
	f.tokens.ReserveN(start, max(-n, 0))
	return f
}

// timeFor returns how long tokens take to come back.
func timeFor(tokens, perSecond float64) time.Duration {
	return time.Duration(min(tokens/perSecond, field.LongestWait.Seconds()) * 1e9)
}
