package ratelimit

import (
	"maps"
	"net/http"
	"time"
)

// A report is the one set of headers that a response carries, however many calls
// were decided for it.
type report struct {
	limiter *Limiter

	// The header map holds slices of values, so a change here shows there.
	values values
	custom http.Header // in place of values, for a user's own style

	remaining, reset                     int64 // of the reported bucket
	started, written, refused, withdrawn bool

	// again is the time until the calls admitted so far have room once more. A
	// later refusal does not undo them, so its wait must cover that.
	again time.Duration
}

// list adds a limit that a call reached to RateLimit-Policy.
func (r *report) list(h http.Header, q *quota) {
	if !r.limiter.style.hasPolicy() || q.bucket.shadow {
		return
	}
	if r.values[policyValue] == "" && len(h) > 0 && h[policyHeader] != nil {
		r.absorb(h, false) // from a limiter further out, whose report is out of reach
	}
	r.values[policyValue] = q.listedAfter(r.values[policyValue])
}

// add reports the bucket of d, if it refused or is the closest so far.
func (r *report) add(h http.Header, d *Decision) {
	s := r.limiter.style
	if d.quota == nil || r.withdrawn || s.kind == HeadersOnRefusal && d.Allowed {
		return
	}
	remaining, reset := int64(d.Remaining), seconds(d.Reset)
	if !r.started || !d.Allowed || !r.refused && asClose(remaining, reset, r.remaining, r.reset) {
		r.remaining, r.reset, r.started, r.refused = remaining, reset, true, !d.Allowed
		s.describe(&r.values, d)
		if s.custom != nil {
			r.erase(h)
			r.custom = http.Header{}
			s.custom(r.custom, *d)
		}
	}
	if !r.written {
		r.write(h)
	}
}

func (r *report) write(h http.Header) {
	r.written = true
	for _, f := range r.limiter.style.fields {
		h[f.name] = r.values[f.value:][:1:1]
	}
	if r.custom != nil {
		maps.Copy(h, r.custom)
	}
}

func (r *report) erase(h http.Header) {
	if !r.written {
		return
	}
	r.written = false
	for _, f := range r.limiter.style.fields {
		delete(h, f.name)
	}
	for name := range r.custom {
		delete(h, name)
	}
}

// settle leaves h with one value for each header as it is about to be sent. A
// proxy may have cleared h or added an upstream's values, and a limiter with a
// header map of its own may have replaced ours.
func (r *report) settle(h http.Header, status int) {
	theyRefused := status == http.StatusTooManyRequests && !r.refused
	if theyRefused {
		if wait, ok := parseNumber(h.Get(retryAfterHeader)); ok && wait < seconds(r.again) {
			setRetryAfter(h, r.again)
		}
	}
	if !r.written || r.isIn(h) {
		return
	}
	if r.limiter.style.hasPolicy() {
		r.absorb(h, theyRefused)
	}
	for name := range r.custom {
		if v := h[name]; theyRefused && len(v) > 0 {
			r.custom[name] = v[len(v)-1:]
		}
	}
	r.write(h)
}

// isIn reports whether h is known to hold just what r wrote.
func (r *report) isIn(h http.Header) bool {
	for _, f := range r.limiter.style.fields {
		if v := h[f.name]; len(v) != 1 || v[0] != r.values[f.value] {
			return false
		}
	}
	return r.custom == nil
}

// A listing is a RateLimit-Policy before and after one item was added to it.
type listing struct{ before, after string }

// listedAfter returns policy with the item of q in it. The same chain comes again
// and again, so the last answer is kept.
func (q *quota) listedAfter(policy string) string {
	if policy == "" {
		return q.policy
	}
	last := q.listed.Load()
	if last != nil && (last.before == policy || last.after == policy) {
		return last.after
	}
	after := withItem(policy, q.policy)
	if after != policy {
		q.listed.Store(&listing{policy, after})
	}
	return after
}

// withItem returns list with item at its end, unless it is there already.
func withItem(list, item string) string {
	listed := false
	eachItem([]string{list}, func(other string) { listed = listed || other == item })
	switch {
	case listed:
		return list
	case list == "":
		return item
	}
	return list + ", " + item
}
