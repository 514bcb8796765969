package ratelimit

import (
	"net/http"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/response"
)

// A HeaderStyle is a way to tell clients their limits; see [WithHeaders]. In
// every style, a refusal carries Retry-After unless waiting cannot help.
type HeaderStyle uint8

// The header styles.
const (
	// HeadersDefault puts RateLimit-Policy, RateLimit-Limit, -Remaining and -Reset,
	// and X-RateLimit-Limit, -Remaining and -Reset on every response.
	HeadersDefault HeaderStyle = iota

	// HeadersIETF puts RateLimit-Policy and RateLimit on every response, as
	// version 11 of draft-ietf-httpapi-ratelimit-headers has them, and refuses
	// with application/problem+json.
	HeadersIETF

	// HeadersOnRefusal puts X-RateLimit-Limit, the count per window, and
	// X-RateLimit-Window, in seconds, on a 429 only.
	HeadersOnRefusal

	// HeadersNone tells clients nothing.
	HeadersNone

	// HeadersX puts X-RateLimit-Limit, -Remaining and -Reset on every response, as most
	// APIs do. They have the values of [HeadersDefault].
	HeadersX
)

var styles = [...]*response.Style{
	HeadersDefault: response.Default, HeadersIETF: response.IETF, HeadersOnRefusal: response.OnRefusal, HeadersNone: response.None,
	HeadersX: response.X,
}

// WithHeaders chooses the header style. The default is [HeadersDefault].
func WithHeaders(style HeaderStyle) Option {
	need(int(style) < len(styles), "WithHeaders(%d): pass one of the Headers constants", style)
	return func(s *settings) { s.style, s.headerFunc = styles[style], nil }
}

// WithHeaderFunc replaces the limit headers with a style of your own. The limiter calls set with
// an empty header and the decision to report, and sends the headers that set adds.
//
// If a request makes several calls, as with a draw in the handler, set is called again
// after each. The decision then reports the bucket that is closest to running out, and
// its [Decision.Quotas] are those of all the calls so far.
func WithHeaderFunc(set func(http.Header, Decision)) Option {
	need(set != nil, "WithHeaderFunc(nil): for no headers, pass WithHeaders(HeadersNone)")
	style := new(response.Style)
	return func(s *settings) { s.style, s.headerFunc = style, set }
}

// HeaderNames returns the headers of l's style and Retry-After, for CORS's
// Access-Control-Expose-Headers. It cannot know those of [WithHeaderFunc].
func (l *Limiter) HeaderNames() []string { return l.style.Names() }

// OmitHeaders leaves the limit headers out of the response that a handler is about to
// write to w, so that a cache can store it without one client's usage. The request still
// counts, and a 429 keeps its headers. Call it after the handler's last [Limiter.Admit].
func OmitHeaders(w http.ResponseWriter) { response.Omit(w.Header()) }

// SetHeaders is for a handler that writes its own answer to [Limiter.TakeBatch].
// It sets the headers and reports whether any draw was admitted. If none was, the
// headers are those of the refusal with the shortest wait, and the status should be 429.
func (l *Limiter) SetHeaders(w http.ResponseWriter, decisions ...Decision) bool {
	admitted := len(decisions) == 0 || slices.ContainsFunc(decisions, func(d Decision) bool { return d.Allowed })
	h, report := w.Header(), response.ReportFor(w, &l.reporter)
	var best *Decision
	for i := range decisions {
		d := &decisions[i]
		if e := d.reportedEntry(); e == nil || bucketLimitOf(e.limit).bucket.limiter.style != l.style {
			continue
		}
		d.listIn(report, h)
		switch {
		case best == nil,
			admitted && d.reportedEntry().asCloseAs(best.reportedEntry()),
			!admitted && d.RetryAfter > 0 && (best.RetryAfter == 0 || d.RetryAfter < best.RetryAfter):
			best = d
		}
	}
	if best == nil {
		return admitted
	}
	d := *best
	if l.headerFunc != nil {
		d = withQuotasOf(d, decisions, func(kept, e entry) bool { return e.Used >= kept.Used }) // the last that was decided
	}
	if admitted {
		d.Allowed, d.Reason, d.RetryAfter, d.untilRoom = true, 0, 0, 0
	}
	l.setHeaders(w, report, &d)
	return admitted
}

// listIn adds the limits that the call reached to RateLimit-Policy.
func (d *Decision) listIn(report *response.Report, h http.Header) {
	entries := d.entries()
	for i := range entries {
		if limit := entries[i].limit; (i < int(d.reached) || i == int(d.reported)) && !limit.Bucket.Shadow {
			report.List(h, entries[i].headers())
		}
	}
}

// setHeaders adds a decided call to the headers of w. If the call was refused, it lengthens
// d.RetryAfter so that the request's earlier calls will have room for the retry too.
func (l *Limiter) setHeaders(w http.ResponseWriter, report *response.Report, d *Decision) {
	e, h := d.reportedEntry(), w.Header()
	if e == nil {
		return
	}
	d.listIn(report, h)
	report.Cover(d.untilRoom)
	if !d.Allowed {
		d.RetryAfter = report.Refuse(w, d.RetryAfter)
	}
	result := response.Result{
		Limit: e.headers(), Refused: !d.Allowed, Remaining: int64(d.Remaining), Unix: d.unix,
		UntilFull: d.Reset, RetryAfter: d.RetryAfter,
	}
	if l.style == response.IETF {
		if result.UntilNext = time.Duration(e.UntilNext(&e.limit.Rate)); d.RetryAfter > 0 && e.limit.Bucket.Lockout != nil {
			result.UntilNext = d.RetryAfter
		}
	}
	if reported := report.Add(h, &result); l.headerFunc != nil {
		report.SetCustom(h, l.ownHeadersAfter(report, d, reported))
	}
}

// ownHeaders are the headers of a user's own style, for all the calls of a request.
type ownHeaders struct {
	set      func(http.Header, Decision)
	decision Decision
}

func (o *ownHeaders) SetHeaders(h http.Header) { o.set(h, o.decision) }

// ownHeadersAfter returns the headers of report once d has joined it.
func (l *Limiter) ownHeadersAfter(report *response.Report, d *Decision, reported bool) *ownHeaders {
	before, ok := report.Source().(*ownHeaders)
	if !ok {
		return &ownHeaders{l.headerFunc, *d}
	}
	shown := before.decision
	if reported {
		shown = *d
	}
	return &ownHeaders{l.headerFunc, withQuotasOf(shown, []Decision{before.decision, *d}, func(_, _ entry) bool { return true })}
}

// withQuotasOf returns d with the entries of every decision in all, which must include d's reported key.
// Where two entries have the same key, replaces says whether to keep the later one.
func withQuotasOf(d Decision, all []Decision, replaces func(kept, later entry) bool) Decision {
	var merged []entry
	index := map[engine.ID]int{}
	for i := range all {
		for _, e := range all[i].entries() {
			if at, seen := index[e.id()]; !seen && len(merged) < maxDraws {
				index[e.id()], merged = len(merged), append(merged, e)
			} else if seen && replaces(merged[at], e) {
				merged[at] = e
			}
		}
	}
	if _, kept := index[d.reportedEntry().id()]; !kept {
		return d
	}
	d.reported = uint16(index[d.reportedEntry().id()])
	d.count, d.spill = uint16(len(merged)), &spill{entries: merged}
	return d
}
