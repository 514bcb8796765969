package client

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

// advice is what one response says about rate limits.
type advice struct {
	cached     bool          // it came from a cache, so the server did not count the call
	succeeded  bool          // it was a 2xx from the server
	refused    bool          // it was a 429
	retryable  bool          // it was a 429, and waiting may help
	retryAfter time.Duration // 0 if no header gives a wait
	buckets    []bucket      // those that the call reached, in order
	refuser    int           // on a 429 with buckets, the index of the one that refused
}

// readAdvice reads the headers of resp, and ignores any that are malformed. resp is nil if the attempt failed.
func (t *Transport) readAdvice(resp *http.Response, now time.Time) advice {
	if resp == nil {
		return advice{}
	}
	h, refused := resp.Header, resp.StatusCode == http.StatusTooManyRequests
	if fromCache(h) {
		return advice{cached: true, refused: refused, retryable: refused}
	}
	a := advice{succeeded: resp.StatusCode/100 == 2, refused: refused}
	if resp.StatusCode >= http.StatusTooManyRequests {
		a.retryAfter = field.ReadRetryAfter(h, now)
	}
	a.buckets = withNamedState(readPolicy(h[field.Policy]), h[field.State])
	if refused || t.Pace { // otherwise only the names of the buckets are needed
		a.buckets = withUnnamedState(a.buckets, h, now, t.maxWait())
	}
	if refused {
		a.readRefusal(h)
	}
	return a
}

// fromCache reports whether a cache served the response, so that its headers tell of an earlier call.
// Proxies say so with Age, and caches that are RoundTrippers with X-From-Cache.
func fromCache(h http.Header) bool {
	return slices.ContainsFunc(h["Age"], func(age string) bool { return field.Integer(age) > 0 }) || h["X-From-Cache"] != nil
}

// readRefusal works out which bucket refused a call, how long to wait, and whether waiting can help.
func (a *advice) readRefusal(h http.Header) {
	// Of the empty buckets, the one with the latest reset refused. If no bucket is known to be empty, take the
	// last one, because that is where this library lists the bucket that refused.
	a.refuser = len(a.buckets) - 1
	wait := time.Duration(absent)
	for i := range a.buckets {
		b := &a.buckets[i]
		if !b.empty() {
			continue
		}
		if b.reset+b.margin >= wait {
			a.refuser, wait = i, b.reset+b.margin
		}
		if a.retryAfter > 0 {
			// Retry-After overrules the reset. It says when there are more tokens, as a reset in the named style does.
			b.reset, b.margin, b.style = min(b.reset, a.retryAfter), 0, styleNamed
		}
	}
	if a.retryAfter == 0 {
		a.retryAfter = max(wait, 0)
	}
	a.retryable = wait != absent || h[field.RetryAfter] != nil || !neverPasses(h, a.buckets)
}

// neverPasses reports whether a 429 without a wait is this library's answer to a call that can never be
// admitted, such as one that costs more than the burst. The missing wait is not proof, because other servers
// leave it out for ordinary refusals.
func neverPasses(h http.Header, buckets []bucket) bool {
	if buckets == nil {
		return h[field.XWindow] != nil // the style that has headers only on a 429
	}
	// The style is not proof either: a handler behind our middleware may answer 429 itself, and other servers use
	// some of our styles. So look for a bucket that refused although it is full, or for the headers that our own
	// refusals carry.
	problem := strings.HasPrefix(h.Get("Content-Type"), "application/problem+json")
	return slices.ContainsFunc(buckets, func(b bucket) bool {
		return b.limit != absent && b.remaining >= b.limit || b.style == styleOurs && h.Get("Cache-Control") == "no-store" ||
			b.style == styleNamed && b.remaining > 0 && problem
	})
}
