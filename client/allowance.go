package client

import (
	"math"
	"time"
)

// An allowance counts the calls that may be sent before a bucket's reset. The server does not promise how many
// there are after it, so then one call goes ahead and its answer tells.
type allowance struct {
	left    int64
	renewal time.Time // when a call may go although none is left
	lastAt  time.Time // when the last call that is left may go; zero if it need not wait

	// lowest is the fewest tokens in any answer since the last call was sent. Once all calls are answered it
	// is exact, because the answer to the call that the server counted last is among them.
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

// corrected returns a, which may be nil, brought into line with r. inDoubt says that the reset may be the time
// until a steady refill is complete, in which case the first token is back long before it.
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
		// A refill that is fast does not show in a reset of whole seconds. Holding the last call back for one
		// token's time does show it, without a refusal: the answer has a token left only if one came back.
		if perToken < time.Second {
			a.lastAt = r.at.Add(perToken)
		}
		// Rather than wait hours for a token that may be there, risk one refusal.
		wait = min(wait, max(r.reset/time.Duration(r.limit), staleAfter))
	}
	a.renewal = r.at.Add(wait)
	return a
}
