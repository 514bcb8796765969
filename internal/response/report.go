package response

import (
	"maps"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/rpc"
)

// A Reporter is what the reports of one limiter have in common.
type Reporter struct {
	Style *Style
	Now   func() time.Time // to turn an upstream's seconds into Unix times, and back
}

// A Report is the one set of headers that a response carries, however many calls
// were decided for it. It reports the bucket that refused, or else the one that is
// closest to running out.
type Report struct {
	by *Reporter

	// The header map holds slices of this array, so a change here changes the headers too.
	values values
	custom *custom // in place of values, for a user's own style

	remaining int64         // of the reported bucket
	reset     time.Duration // until that is full
	started   bool          // there is a reported bucket
	refused   bool          // it refused
	written   bool          // the header map has the headers
	withdrawn bool          // a limiter with another style has refused, and only its headers are sent
	fullAt    int32         // the length of the policy when it became too long to add to, or 0; see List

	// again is the time until the calls that were admitted for this request could be admitted
	// again. A later refusal does not refund those calls, so its Retry-After must be at least this.
	again time.Duration
}

// AsClose reports whether one bucket is at least as close to running out as another,
// given the tokens left in each and the time until it is full. Times compare as the
// headers give them, in whole seconds.
func AsClose(left int64, reset time.Duration, otherLeft int64, otherReset time.Duration) bool {
	return left < otherLeft || left == otherLeft && (reset >= otherReset || field.Seconds(reset) == field.Seconds(otherReset))
}

// List adds a limit that a call reached to RateLimit-Policy. Once the list is nearly too long for
// clients and proxies, nothing more is added except the reported limit.
func (r *Report) List(h http.Header, l *Limit) {
	style := r.by.Style
	if !r.started && r.values[policyValue] == "" && len(h) > 0 && h[style.mergeKey()] != nil {
		r.absorb(h, false) // from a limiter further out, whose report is out of reach
	}
	if policy := &r.values[policyValue]; style.hasPolicy() && r.fullAt == 0 {
		if *policy, _ = l.listedAfter(*policy); field.IsNearlyTooLong(*policy) {
			r.fullAt = int32(len(*policy))
		}
	}
}

// Cover makes the wait of any later refusal at least again.
func (r *Report) Cover(again time.Duration) { r.again = max(r.again, again) }

// Refuse prepares for a refusal through w: it sets Retry-After and forbids caching. It returns the
// wait to tell the client. That is the given wait, or longer if [Report.Cover] asked for more.
func (r *Report) Refuse(w http.ResponseWriter, wait time.Duration) time.Duration {
	h := w.Header()
	for res := writerOf(w); res != nil; res = writerOf(res.ResponseWriter) {
		outer := res.Report
		if wait > 0 {
			wait = max(wait, outer.again)
		}
		if outer != r && r.by.Style.headers != nil { // two styles would contradict each other
			outer.erase(h)
			outer.withdrawn = true
		}
	}
	room := make([]string, 2) // one allocation for both headers
	noStoreIn(h, room[:1:1])
	field.SetRetryAfterIn(h, wait, room[1:])
	return wait
}

// Add sets the headers in h for one more decided call. It reports whether the call's
// bucket is now the reported one.
func (r *Report) Add(h http.Header, call *Result) (reported bool) {
	style := r.by.Style
	if r.withdrawn || style == OnRefusal && !call.Refused {
		return false
	}
	reset := call.UntilFull
	if reported = !r.started || call.Refused || !r.refused && AsClose(call.Remaining, reset, r.remaining, r.reset); reported {
		r.remaining, r.reset, r.started, r.refused = call.Remaining, reset, true, call.Refused
		if r.fullAt > 0 {
			r.values[policyValue], _ = call.Limit.listedAfter(r.values[policyValue][:r.fullAt])
		}
		style.describe(&r.values, call)
	}
	if !r.written {
		r.write(h)
	}
	return reported
}

// A Source sets the headers of a user's own style.
type Source interface{ SetHeaders(http.Header) }

// A custom is the headers of a user's own style, and where they came from.
type custom struct {
	source  Source
	headers http.Header
}

// Source returns what was last given to SetCustom, or nil.
func (r *Report) Source() Source {
	if r.custom == nil {
		return nil
	}
	return r.custom.source
}

// SetCustom replaces the report's headers in h with those that source sets.
func (r *Report) SetCustom(h http.Header, source Source) {
	if r.withdrawn {
		return
	}
	r.erase(h)
	r.custom = &custom{source, http.Header{}}
	source.SetHeaders(r.custom.headers)
	if r.write(h); r.refused {
		noStore(h) // whatever source has set
	}
}

func (r *Report) write(h http.Header) {
	r.written = true
	for _, f := range r.by.Style.headers {
		h[f.name] = r.values[f.value:][:1:1]
	}
	if r.custom != nil {
		maps.Copy(h, r.custom.headers)
	}
}

func (r *Report) erase(h http.Header) {
	if !r.written {
		return
	}
	r.written = false
	for _, f := range r.by.Style.headers {
		delete(h, f.name)
	}
	if r.custom != nil {
		for name := range r.custom.headers {
			delete(h, name)
		}
	}
}

// omitted marks a header map whose response must carry no limit headers. The entry has no values,
// so it is not sent, but http.TimeoutHandler still copies it to the limiters further out.
const omitted = "Headers-Omitted"

// Omit removes the headers of the built-in styles from h, and keeps reports from putting theirs back.
func Omit(h http.Header) {
	for _, style := range [...]*Style{Default, IETF, OnRefusal} {
		for _, f := range style.headers {
			delete(h, f.name)
		}
	}
	h[omitted] = nil
}

// reconcile leaves h, which is about to be sent, with one value for each header. A
// proxy may have cleared h or added an upstream's values, and a limiter with a header
// map of its own may have replaced ours.
func (r *Report) reconcile(h http.Header, status int) {
	if status == http.StatusTooManyRequests && !r.refused && r.again > 0 && h[field.RetryAfter] != nil && field.ReadRetryAfter(h, r.by.Now()) < r.again {
		field.SetRetryAfter(h, r.again)
	}
	if _, omit := h[omitted]; omit && r.written && !isRefusal(h, status) {
		r.erase(h)
		Omit(h) // a proxy may have added an upstream's headers since
	}
	if !r.written || r.isIn(h) {
		return
	}
	theyRefused := !r.refused && isRefusal(h, status)
	if r.by.Style.mergeKey() != "" {
		r.absorb(h, theyRefused)
	}
	if r.custom != nil && theyRefused {
		for name := range r.custom.headers {
			if v := h[name]; len(v) > 0 {
				r.custom.headers[name] = v[len(v)-1:]
			}
		}
	}
	r.write(h)
}

// isRefusal reports whether a response tells its client to hold off. The refusal of an RPC may have
// the status 200.
func isRefusal(h http.Header, status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusOK && h[rpc.Pushback] != nil
}

// isIn reports whether h is known to hold just what r wrote.
func (r *Report) isIn(h http.Header) bool {
	for _, f := range r.by.Style.headers {
		if v := h[f.name]; len(v) != 1 || v[0] != r.values[f.value] {
			return false
		}
	}
	return r.custom == nil
}
