package client

import (
	"math"
	"time"
)

// An allowance counts the calls that may be sent before a bucket's reset. The server does not say how many
// tokens there will be after the reset, so one call is then sent as a probe.
type allowance struct {
	left    int64
	renewal time.Time // when a probe may be sent, although left is 0
	lastAt  time.Time // when the last call of the allowance may be sent; zero if it need not wait

	// lowest is the fewest tokens that any response has reported since the last call was sent. Once every call
	// has been answered it is exact, because one of those responses is to the call that the server counted last.
	lowest int64
}

// delay returns how long it will be, at the least, until n calls may go.
func (a *allowance) delay(now time.Time, n int) time.Duration {
	switch {
	case int64(n) < a.left:
		return 0
	case a.left > 0 && (int64(n) == a.left || !a.lastAt.IsZero()):
		return a.lastAt.Sub(now)
	}
	return a.renewal.Sub(now)
}

// low reports whether the next call may have to wait.
func (a *allowance) low() bool { return a.left <= 0 || a.left == 1 && !a.lastAt.IsZero() }

func (a *allowance) spend(n int) {
	a.left -= int64(n)
	a.lowest = math.MaxInt64
}

// corrected updates a from r and returns it, or returns a new allowance if a is nil. inDoubt says that the reset
// may be the time until a steady refill is complete. In that case the first token comes back long before the reset.
func (a *allowance) corrected(r *reading, inDoubt bool) *allowance {
	if a == nil {
		a = &allowance{left: r.least(), lowest: r.remaining}
	}
	a.left, a.lowest = min(max(a.left, r.least()), r.remaining), min(a.lowest, r.remaining)
	if r.unanswered == 0 {
		a.left = a.lowest
	}
	wait := r.reset + r.margin
	a.lastAt = time.Time{}
	if inDoubt && r.limit > 1 {
		perToken := r.reset / time.Duration(r.limit-1)
		// A reset in whole seconds cannot show a fast refill. To detect one without being refused, delay the last
		// call by the time that one token would take. Its response has a token left only if one came back.
		if perToken < time.Second {
			a.lastAt = r.at.Add(perToken)
		}
		// Rather than wait hours for a token that may be there, risk one refusal.
		wait = min(wait, max(r.reset/time.Duration(r.limit), staleAfter))
	}
	a.renewal = r.at.Add(wait)
	return a
}
