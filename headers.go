package ratelimit

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A HeaderStyle is a way to tell clients their limits; see [WithHeaders]. In
// every style a refusal that waiting can mend carries Retry-After.
type HeaderStyle uint8

// The header styles.
const (
	// HeadersDefault puts RateLimit-Policy, RateLimit-Limit, -Remaining and -Reset,
	// and X-RateLimit-Limit, -Remaining and -Reset on every response.
	HeadersDefault HeaderStyle = iota

	// HeadersIETF puts RateLimit-Policy and RateLimit on every response, as
	// draft-ietf-httpapi-ratelimit-headers has them from version 08, and refuses
	// with application/problem+json.
	HeadersIETF

	// HeadersOnRefusal puts X-RateLimit-Limit, the count per window, and
	// X-RateLimit-Window, in seconds, on a 429 only.
	HeadersOnRefusal

	// HeadersNone tells clients nothing.
	HeadersNone
)

// A style is a HeaderStyle, or with custom set a user's own.
type style struct {
	kind    HeaderStyle
	names   []string // in Go's canonical case; a policy comes first
	refusal func(http.ResponseWriter, *http.Request, Decision)
	custom  func(http.Header, Decision)
}

const (
	policyHeader     = "Ratelimit-Policy"
	retryAfterHeader = "Retry-After"
)

var styles = [...]style{
	{kind: HeadersDefault, refusal: messageRefusal, names: []string{
		policyHeader,
		"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset",
		"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset",
	}},
	{kind: HeadersIETF, refusal: problemRefusal, names: []string{policyHeader, "Ratelimit"}},
	{kind: HeadersOnRefusal, refusal: messageRefusal, names: []string{"X-Ratelimit-Limit", "X-Ratelimit-Window"}},
	{kind: HeadersNone, refusal: messageRefusal},
}

// WithHeaders chooses the header style. The default is [HeadersDefault].
func WithHeaders(s HeaderStyle) Option {
	need(int(s) < len(styles), "WithHeaders(%d): pass one of the Headers constants", s)
	return func(l *Limiter) { l.style = &styles[s] }
}

// WithHeaderFunc is a header style of your own. The limiter calls set with an
// empty header and the decision to report, and sends one value for each name set.
func WithHeaderFunc(set func(http.Header, Decision)) Option {
	need(set != nil, "WithHeaderFunc(nil): for no headers, pass WithHeaders(HeadersNone)")
	s := &style{kind: HeadersNone, refusal: messageRefusal, custom: set}
	return func(l *Limiter) { l.style = s }
}

// HeaderNames returns the headers of l's style and Retry-After, for CORS's
// Access-Control-Expose-Headers. It cannot know those of [WithHeaderFunc].
func (l *Limiter) HeaderNames() []string {
	return append(slices.Clone(l.style.names), retryAfterHeader)
}

func (s *style) hasPolicy() bool { return s.kind == HeadersDefault || s.kind == HeadersIETF }

// policyItem returns a bucket's item in RateLimit-Policy.
func (s *style) policyItem(name string, limit Limit) string {
	n, seconds := limit.advertised()
	count, window := strconv.FormatInt(n, 10), strconv.FormatInt(seconds, 10)
	if s.kind == HeadersIETF {
		return quoted(name) + ";q=" + count + ";w=" + window
	}
	return count + ";w=" + window + ";burst=" + strconv.Itoa(limit.burst) + ";name=" + quoted(name)
}

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// quoted returns printable ASCII as a string of RFC 9651, which is one of JSON too.
func quoted(text string) string { return `"` + quoter.Replace(text) + `"` }

// figures are what a response says of the bucket that it reports.
type figures struct {
	remaining, reset int64 // these say how close the bucket is to running out

	limit int64  // the burst; for HeadersOnRefusal, the count per window
	time  int64  // X-RateLimit-Reset, the draft's t, or X-RateLimit-Window
	name  string // quoted; for HeadersIETF only
}

func (s *style) figures(d *Decision) figures {
	q := d.quota
	f := figures{remaining: int64(d.Remaining), reset: seconds(d.Reset), limit: q.rate.Burst}
	switch s.kind {
	case HeadersDefault:
		until := d.Reset
		if d.RetryAfter > 0 {
			until = time.Duration(seconds(d.RetryAfter)) * time.Second
		}
		f.time = seconds(time.Duration(d.unix) + until)
	case HeadersIETF:
		// The next token is back when all those after it still need their time.
		next := max(d.Reset-time.Duration(q.rate.TimeFor(max(f.limit-f.remaining-1, 0))), 0)
		if d.RetryAfter > 0 {
			next = min(next, d.RetryAfter)
		}
		f.time, f.name = seconds(next), q.policy[:strings.LastIndex(q.policy, ";q=")]
	case HeadersOnRefusal:
		f.limit, f.time = q.advertised()
	}
	return f
}

// format writes the value of each of s.names. It appends to policy, so that all
// the values share one allocation.
func (s *style) format(values []string, policy []byte, f *figures) {
	b, p := policy, len(policy)
	switch s.kind {
	case HeadersDefault:
		b = strconv.AppendInt(b, f.limit, 10)
		i := len(b)
		b = strconv.AppendInt(b, f.remaining, 10)
		j := len(b)
		b = strconv.AppendInt(b, f.reset, 10)
		k := len(b)
		all := string(strconv.AppendInt(b, f.time, 10))
		values[0] = all[:p]
		values[1], values[2], values[3] = all[p:i], all[i:j], all[j:k]
		values[4], values[5], values[6] = all[p:i], all[i:j], all[k:]
	case HeadersIETF:
		b = strconv.AppendInt(append(append(b, f.name...), ";r="...), f.remaining, 10)
		all := string(strconv.AppendInt(append(b, ";t="...), f.time, 10))
		values[0], values[1] = all[:p], all[p:]
	case HeadersOnRefusal:
		values[0], values[1] = strconv.FormatInt(f.limit, 10), strconv.FormatInt(f.time, 10)
	}
}
