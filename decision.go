package ratelimit

import (
	"math"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/token"
)

// A Decision is the answer to a call. It reports one bucket: the one that
// refused, or else the one with the fewest tokens left.
//
// If no bucket limited the call, Bucket is empty and Remaining is [math.MaxInt].
type Decision struct {
	Allowed bool
	Reason  Reason // why the call was refused
	waited  bool   // the call was held for the reported bucket

	Bucket    string        // the name of the reported bucket
	Remaining int           // its whole tokens left after this call
	Reset     time.Duration // the time until it is full

	// RetryAfter is the time until every bucket that a refused call reached has
	// room for it. It is 0 if the call was admitted or can never be.
	RetryAfter time.Duration

	// Held is how long the call waited for room; see [Draw.HoldUpTo].
	Held time.Duration

	quota *quota
	unix  int64 // when the figures held, in nanoseconds
}

// Limit returns the limit that the reported bucket applied to the key.
func (d Decision) Limit() Limit {
	if d.quota == nil {
		return Unlimited
	}
	return d.quota.Limit
}

// Time returns the moment from which Reset and RetryAfter count, by the
// limiter's clock or the shared store's. It is zero if no bucket limited the call.
func (d Decision) Time() time.Time {
	if d.quota == nil {
		return time.Time{}
	}
	return time.Unix(0, d.unix)
}

// until returns the time until the reported bucket has tokens left, which is
// when all those beyond them still need their time to come back.
func (d *Decision) until(tokens int64) time.Duration {
	if tokens <= int64(d.Remaining) {
		return 0
	}
	r := &d.quota.rate
	return max(d.Reset-time.Duration(r.TimeFor(max(r.Burst-tokens, 0))), 0)
}

// A Reason says why a call was refused. It is 0 for a call that was not.
type Reason uint8

// The reasons for a refusal.
const (
	Exhausted Reason = iota + 1 // too few tokens are left
	Shed                        // the draw gave way; see [Draw.ShedBelow]
	NeverFits                   // the draw needs more than the bucket holds; waiting will not help
)

// String returns "none", "exhausted", "shed" or "never_fits".
func (r Reason) String() string {
	if r > NeverFits {
		return "Reason(" + strconv.Itoa(int(r)) + ")"
	}
	return [...]string{"none", "exhausted", "shed", "never_fits"}[r]
}

// set fills in d, which is zero, from a quick call.
func (d *Decision) set(q *quota, o token.Outcome, unix int64) {
	d.Bucket, d.Reset, d.quota, d.unix = q.bucket.name, time.Duration(o.Reset), q, unix
	d.Allowed, d.Reason, d.RetryAfter = o.Wait == 0, exhaustedIf(o.Wait > 0), time.Duration(o.Wait)
	d.Remaining = int(q.rate.Left(o))
}

func exhaustedIf(refused bool) Reason {
	if refused {
		return Exhausted
	}
	return 0
}

// summarize fills in d, which is zero, from the steps that a call reached.
func (d *Decision) summarize(steps []step) {
	d.Allowed, d.Remaining = true, math.MaxInt
	for i := range steps {
		s := &steps[i]
		q := s.quota
		if q.bucket.shadow {
			if d.quota == nil {
				d.unix = s.level.Now.Unix() // for Refund
			}
			continue
		}
		left, reset := int(s.level.Left()), time.Duration(s.level.Wait(q.rate.Burst))
		if s.refusal != 0 || d.quota == nil || asClose(int64(left), seconds(reset), int64(d.Remaining), seconds(d.Reset)) {
			d.Reason, d.Bucket, d.Remaining, d.Reset = s.refusal, q.bucket.name, left, reset
			d.quota, d.unix, d.waited = q, s.level.Now.Unix(), s.wait > 0
		}
	}
	if d.Reason != 0 {
		d.Allowed = false
		if d.Reason != NeverFits {
			d.RetryAfter = untilAgain(steps)
		}
	}
}

// asClose reports whether one bucket is at least as close to running out as
// another, given the tokens left in each and the seconds until it is full.
func asClose(left, reset, otherLeft, otherReset int64) bool {
	return left < otherLeft || left == otherLeft && reset >= otherReset
}

// untilAgain returns the time until every step has room for its draw again.
func untilAgain(steps []step) time.Duration {
	var wait int64
	for i := range steps {
		if s := &steps[i]; !s.quota.bucket.shadow && s.refusal != NeverFits {
			wait = max(wait, s.untilRoom())
		}
	}
	return time.Duration(wait)
}

// seconds returns d in whole seconds, rounded up.
func seconds(d time.Duration) int64 {
	s := int64(d / time.Second)
	if d%time.Second > 0 {
		s++
	}
	return s
}
