package client

import "time"

// A pacer estimates the tokens that are left in one of the server's buckets. It counts the calls that we send.
// Responses arrive late and out of order, so it corrects that count only when a response proves it wrong.
//
// It keeps the count in a refill if tokens come back steadily, and otherwise in an allowance.
type pacer struct {
	tally
	lastUsed time.Time // when a call was last sent or answered
	trend    trend

	// At most one of these is set, and neither until the server has reported the bucket's state.
	refill    *refill
	allowance *allowance
}

// A tally counts the calls that have been sent, and those that have finished. The tallies from the start and
// the end of a call tell how many other calls overlapped it.
type tally struct{ sent, finished int64 }

// A reading is the state of a bucket in one response, with the number of our other calls that may have changed it.
type reading struct {
	bucket
	sentAt, at time.Time // when the call was sent and answered
	overlapped int64     // the other calls that were under way at some time in between
	later      int64     // the calls that were sent after it
	unanswered int64     // the calls that are still under way
}

// least returns the fewest tokens that our calls can have left. It assumes the worst: that the server has only
// just answered, and had not yet counted any call that overlapped this one.
func (r *reading) least() int64 { return r.remaining - r.overlapped }

// delay returns how long it will be until there are tokens for n calls.
func (p *pacer) delay(now time.Time, n int) time.Duration {
	var d time.Duration
	switch {
	case p.refill != nil:
		d = p.refill.delay(now, n)
	case p.allowance != nil:
		d = p.allowance.delay(now, n)
	}
	if d <= 0 {
		return 0
	}
	return max(min(d, p.lastUsed.Add(maxPause).Sub(now)), 0)
}

// needsAnswer reports whether the next call must wait for the response to a call that is under way.
func (p *pacer) needsAnswer() bool {
	return p.allowance != nil && p.allowance.low() && p.sent > p.finished
}

// take counts a call that is about to be sent. The tally that it returns includes that call.
func (p *pacer) take(now time.Time) tally {
	p.spend(now, 1)
	p.sent++
	p.lastUsed = now
	return p.tally
}

// finish counts the end of a call. If a cache answered, the server never saw the call, so its token is given back.
func (p *pacer) finish(now time.Time, cached bool) {
	p.finished++
	if cached {
		p.spend(now, -1)
	}
}

func (p *pacer) spend(now time.Time, n int) {
	switch {
	case p.refill != nil:
		p.refill.tokens.ReserveN(now, n)
	case p.allowance != nil:
		p.allowance.spend(n)
	}
}

// correct updates the count from b, which a response has just reported. The call was sent at sentAt, when
// the pacer's tally was atSend.
func (p *pacer) correct(now time.Time, b bucket, sentAt time.Time, atSend tally) {
	if b.remaining == absent {
		// The response gives the state of some other bucket. We will not learn what this one has after its
		// reset, so stop pacing by it once the reset has passed.
		if p.allowance != nil && !p.allowance.renewal.After(now) {
			p.allowance = nil
		}
		return
	}
	p.lastUsed = now
	r := reading{b, sentAt, now, p.sent - atSend.finished - 1, p.sent - atSend.sent, p.sent - p.finished}
	r.perSecond = p.steadyRate(&r)
	switch {
	case r.otherUnit || r.perSecond == 0 && r.reset == absent:
		p.refill, p.allowance = nil, nil
	case r.perSecond > 0:
		p.refill, p.allowance = p.refill.corrected(&r), nil
	default:
		p.refill, p.allowance = nil, p.allowance.corrected(&r, r.style == styleInformal && p.trend.shown == nothing)
	}
}

// steadyRate returns how many tokens come back each second, or 0 unless there is reason to think that they
// come back steadily.
func (p *pacer) steadyRate(r *reading) float64 {
	switch {
	case r.style == styleOurs || r.reset == absent:
		return r.perSecond
	case r.style == styleNamed:
		// If the next token is further off than the rate implies, the limit is a window. Treat it as one until
		// that window ends.
		if (r.reset-time.Second).Seconds()*r.perSecond >= 1 || p.allowance != nil && p.allowance.renewal.After(r.at) {
			return 0
		}
		return r.perSecond
	case r.reset == 0 || r.remaining >= r.limit:
		return 0
	}
	if p.trend.observe(r); p.trend.shown != steadyRefill {
		return 0
	}
	return float64(r.limit-r.remaining) / r.reset.Seconds()
}
