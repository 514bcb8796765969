package client

import (
	"math"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

const (
	// A policy with more buckets is ignored as malformed.
	maxBuckets = 16

	// absent stands for a number that was not sent.
	absent = field.Absent
)

// advice is what one response says about rate limits.
type advice struct {
	succeeded  bool          // it was a 2xx
	limited    bool          // it was a 429
	refused    bool          // it was a 429, and waiting may help
	retryAfter time.Duration // 0 if not stated
	buckets    []bucket      // those that the call reached, in order
}

// A bucket is an item of RateLimit-Policy, with its state if that was reported.
type bucket struct {
	name             string  // "" if it has none
	perSecond        float64 // 0 if it cannot be paced
	burst, remaining int64   // each may be absent
}

// readAdvice reads the headers of resp, which is nil after an error. It ignores those that are malformed.
func readAdvice(resp *http.Response, now time.Time) advice {
	if resp == nil {
		return advice{}
	}
	h := resp.Header
	a := advice{succeeded: resp.StatusCode/100 == 2, limited: resp.StatusCode == http.StatusTooManyRequests}
	if resp.StatusCode >= http.StatusTooManyRequests {
		a.retryAfter = field.ReadRetryAfter(h, now)
	}
	if a.buckets = readPolicy(h[field.Policy]); a.buckets != nil {
		readNamedState(h[field.State], a.buckets)
		readUnnamedState(h, a.buckets)
	}
	// A server that describes its limit and yet names no time is saying that the call can never pass.
	hopeless := h[field.RetryAfter] == nil && (a.buckets != nil || h[field.XWindow] != nil)
	a.refused = a.limited && !hopeless
	return a
}

// readPolicy returns the buckets in RateLimit-Policy, or nil if any of it is malformed.
func readPolicy(lines []string) []bucket {
	var buckets []bucket
	for it, ok := range field.Items(lines) {
		if !ok || len(buckets) == maxBuckets {
			return nil
		}
		b := bucket{name: it.Name, burst: it.Burst, remaining: absent}
		if it.Quota > 0 && it.Window > 0 && !it.OtherUnit {
			b.perSecond = float64(it.Quota) / float64(it.Window)
		}
		if buckets == nil {
			buckets = make([]bucket, 0, 3)
		}
		buckets = append(buckets, b)
	}
	return buckets
}

// readNamedState applies the items of RateLimit to buckets, unless any is malformed.
func readNamedState(lines []string, buckets []bucket) {
	for it, ok := range field.Items(lines) {
		for i := range buckets {
			if !ok {
				buckets[i].remaining = absent
			} else if buckets[i].name == it.Name {
				buckets[i].remaining = it.Remaining
			}
		}
		if !ok {
			return
		}
	}
}

// readUnnamedState applies RateLimit-Remaining to the bucket that it describes: the one whose burst is
// RateLimit-Limit, and among several the one that would take closest to RateLimit-Reset to fill.
func readUnnamedState(h http.Header, buckets []bucket) {
	f, ok := field.ReadFigures(field.Plain.Values(h, 0))
	if !ok {
		return
	}
	limit, remaining, reset := f.Limit, f.Remaining, float64(f.Reset)
	var closest *bucket
	gap := math.Inf(1)
	for i, b := range buckets {
		if b.burst != limit || b.perSecond == 0 {
			continue
		}
		// Remaining is rounded down and Reset up, so each is taken at the middle of its range.
		toFill := (float64(limit-remaining) - 0.5) / b.perSecond
		if g := math.Abs(toFill - (reset - 0.5)); g <= gap {
			closest, gap = &buckets[i], g
		}
	}
	if closest != nil {
		closest.remaining = remaining
	}
}
