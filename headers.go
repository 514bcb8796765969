package ratelimit

import (
	"net/http"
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
	// version 11 of draft-ietf-httpapi-ratelimit-headers has them, and refuses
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
	fields  []header
	refusal func(http.ResponseWriter, *http.Request, Decision)
	custom  func(http.Header, Decision)
}

// A header is a name, in Go's canonical case, and the index of its text in values.
type header struct {
	name  string
	value int
}

// values are the texts of a style's headers.
type values [5]string

const (
	policyValue = iota
	limitValue
	remainingValue
	resetValue
	timeValue
	draftValue = limitValue
)

const (
	policyHeader     = "Ratelimit-Policy"
	draftHeader      = "Ratelimit"
	retryAfterHeader = "Retry-After"
)

var styles = [...]style{
	{kind: HeadersDefault, refusal: messageRefusal, fields: []header{
		{policyHeader, policyValue},
		{"Ratelimit-Limit", limitValue}, {"Ratelimit-Remaining", remainingValue}, {"Ratelimit-Reset", resetValue},
		{"X-Ratelimit-Limit", limitValue}, {"X-Ratelimit-Remaining", remainingValue}, {"X-Ratelimit-Reset", timeValue},
	}},
	{kind: HeadersIETF, refusal: problemRefusal, fields: []header{{policyHeader, policyValue}, {draftHeader, draftValue}}},
	{kind: HeadersOnRefusal, refusal: messageRefusal, fields: []header{{"X-Ratelimit-Limit", limitValue}, {"X-Ratelimit-Window", timeValue}}},
	{kind: HeadersNone, refusal: messageRefusal},
}

// WithHeaders chooses the header style. The default is [HeadersDefault].
func WithHeaders(s HeaderStyle) Option {
	need(int(s) < len(styles), "WithHeaders(%d): pass one of the Headers constants", s)
	return func(l *Limiter) { l.style = &styles[s] }
}

// WithHeaderFunc is a header style of your own. The limiter calls set with an
// empty header and the decision to report, and sends what it sets.
func WithHeaderFunc(set func(http.Header, Decision)) Option {
	need(set != nil, "WithHeaderFunc(nil): for no headers, pass WithHeaders(HeadersNone)")
	s := &style{kind: HeadersNone, refusal: messageRefusal, custom: set}
	return func(l *Limiter) { l.style = s }
}

// HeaderNames returns the headers of l's style and Retry-After, for CORS's
// Access-Control-Expose-Headers. It cannot know those of [WithHeaderFunc].
func (l *Limiter) HeaderNames() []string {
	var names []string
	for _, f := range l.style.fields {
		names = append(names, f.name)
	}
	return append(names, retryAfterHeader)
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

// quoted returns printable ASCII as a string of RFC 9651.
func quoted(text string) string { return `"` + quoter.Replace(text) + `"` }

// describe sets the values, other than the policy, that report d.
func (s *style) describe(v *values, d *Decision) {
	q := d.quota
	switch s.kind {
	case HeadersDefault:
		until := d.Reset
		if d.RetryAfter > 0 {
			until = time.Duration(seconds(d.RetryAfter)) * time.Second
		}
		v.setDefault(q.burstText, int64(d.Remaining), seconds(d.Reset), seconds(time.Duration(d.unix)+until))
	case HeadersIETF:
		next := d.until(int64(d.Remaining) + 1)
		if d.RetryAfter > 0 {
			next = min(next, d.RetryAfter)
		}
		b := append(make([]byte, 0, 96), q.policy[:strings.LastIndex(q.policy, ";q=")]...)
		b = strconv.AppendInt(append(b, ";r="...), int64(d.Remaining), 10)
		v[draftValue] = string(strconv.AppendInt(append(b, ";t="...), seconds(next), 10))
	case HeadersOnRefusal:
		count, window := q.advertised()
		v[limitValue], v[timeValue] = strconv.FormatInt(count, 10), strconv.FormatInt(window, 10)
	}
}

// setDefault sets the values of the default style, in one allocation.
func (v *values) setDefault(limit string, remaining, reset, unix int64) {
	b := strconv.AppendInt(make([]byte, 0, 64), remaining, 10)
	i := len(b)
	b = strconv.AppendInt(b, reset, 10)
	j := len(b)
	all := string(strconv.AppendInt(b, unix, 10))
	v[limitValue], v[remainingValue], v[resetValue], v[timeValue] = limit, all[:i], all[i:j], all[j:]
}
