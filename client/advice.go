package client

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// A list with more buckets, or a longer line, is ignored as malformed.
	maxBuckets    = 16
	maxLineLength = 4 << 10

	// forever stands for any longer wait, and leaves room to add to it.
	forever = 100 * 365 * 24 * time.Hour

	// absent stands for a number that was not sent.
	absent = -1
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
		a.retryAfter = readRetryAfter(h, now)
	}
	if a.buckets = readPolicy(h["Ratelimit-Policy"]); a.buckets != nil {
		readNamedState(h["Ratelimit"], a.buckets)
		readUnnamedState(h, a.buckets)
	}
	// A server that describes its limit and yet names no time is saying that the call can never pass.
	hopeless := h["Retry-After"] == nil && (a.buckets != nil || h["X-Ratelimit-Window"] != nil)
	a.refused = a.limited && !hopeless
	return a
}

// readRetryAfter returns the longest wait that Retry-After states, or 0.
func readRetryAfter(h http.Header, now time.Time) time.Duration {
	var wait time.Duration
	for _, value := range h["Retry-After"] {
		value = strings.TrimSpace(value)
		if isDigits(value) {
			seconds, _ := strconv.ParseInt(value, 10, 64) // the largest int64 if out of range
			wait = max(wait, time.Duration(min(seconds, int64(forever/time.Second)))*time.Second)
		} else if date, err := http.ParseTime(value); err == nil {
			// The date is on the server's clock, which may not agree with ours.
			if serverNow, err := http.ParseTime(first(h, "Date")); err == nil {
				now = serverNow
			}
			wait = max(wait, min(date.Sub(now), forever))
		}
	}
	return wait
}

// readPolicy reads items such as `50;w=1;burst=100;name="send"` and `"send";q=50;w=1`.
func readPolicy(lines []string) []bucket {
	var buckets []bucket
	ok := eachItem(lines, func(it item) {
		b := bucket{name: it.name, burst: it.burst, remaining: absent}
		if it.quota > 0 && it.window > 0 && !it.otherUnit {
			b.perSecond = float64(it.quota) / float64(it.window)
		}
		if buckets == nil {
			buckets = make([]bucket, 0, 3)
		}
		buckets = append(buckets, b)
	})
	if !ok {
		return nil
	}
	return buckets
}

// readNamedState applies items such as `"send";r=99;t=1` to buckets.
func readNamedState(lines []string, buckets []bucket) {
	ok := eachItem(lines, func(it item) {
		for i := range buckets {
			if buckets[i].name == it.name {
				buckets[i].remaining = it.remaining
			}
		}
	})
	if !ok {
		for i := range buckets {
			buckets[i].remaining = absent
		}
	}
}

// readUnnamedState applies RateLimit-Remaining to the bucket that it describes: the one whose burst is
// RateLimit-Limit, and among several the one that would take closest to RateLimit-Reset to fill.
func readUnnamedState(h http.Header, buckets []bucket) {
	limit, remaining := integer(first(h, "Ratelimit-Limit")), integer(first(h, "Ratelimit-Remaining"))
	if limit == absent || remaining == absent {
		return
	}
	reset := float64(integer(first(h, "Ratelimit-Reset")))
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

// first is [http.Header.Get] for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
