package response

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

// A Style is a set of headers. Limiters share a report if they have the same *Style.
type Style struct {
	headers []header
}

// A header is a name and the index of its text in values.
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
	stateValue = limitValue
)

// The built-in styles. A user's own is a new, empty Style; see [Report.SetCustom].
var (
	Default = &Style{[]header{
		{field.Policy, policyValue},
		{field.Limit, limitValue}, {field.Remaining, remainingValue}, {field.Reset, resetValue},
		{field.XLimit, limitValue}, {field.XRemaining, remainingValue}, {field.XReset, timeValue},
	}}
	IETF      = &Style{[]header{{field.Policy, policyValue}, {field.State, stateValue}}}
	OnRefusal = &Style{[]header{{field.XLimit, limitValue}, {field.XWindow, timeValue}}}
	None      = &Style{}
)

// Names returns the headers that a refusal carries in this style.
func (s *Style) Names() []string {
	var names []string
	for _, h := range s.headers {
		names = append(names, h.name)
	}
	return append(names, field.RetryAfter)
}

func (s *Style) hasPolicy() bool { return s == Default || s == IETF }

// A Limit is a bucket's limit as the headers of one style give it. Make one with [Limit.Init].
type Limit struct {
	policy string // its item in RateLimit-Policy

	// The texts that do not change from call to call, as far as the style needs them.
	name, limit, window string

	listed atomic.Pointer[listing]
}

// Init makes l the limit of count tokens in window seconds, up to burst, in the named bucket.
func (l *Limit) Init(s *Style, bucket string, count, window, burst int64) {
	switch s {
	case Default:
		l.policy, l.limit = field.CountedPolicy(field.Quote(bucket), count, window, burst), strconv.FormatInt(burst, 10)
	case IETF:
		l.name = field.Quote(bucket)
		l.policy = field.DraftPolicy(l.name, count, window)
	case OnRefusal:
		l.limit, l.window = strconv.FormatInt(count, 10), strconv.FormatInt(window, 10)
	}
}

// A listing is a RateLimit-Policy before and after one item was added to it.
type listing struct{ before, after string }

// listedAfter returns policy with the item of l in it. The same chain comes again
// and again, so l keeps the last answer.
func (l *Limit) listedAfter(policy string) string {
	if policy == "" {
		return l.policy
	}
	last := l.listed.Load()
	if last != nil && (last.before == policy || last.after == policy) {
		return last.after
	}
	after := field.With(policy, l.policy)
	if after != policy {
		l.listed.Store(&listing{policy, after})
	}
	return after
}

// A Result is what the headers say of one decided call: the figures of the bucket that it reports.
type Result struct {
	Limit     *Limit
	Refused   bool
	Remaining int64
	Unix      int64 // when the figures held, in nanoseconds

	UntilFull  time.Duration
	UntilNext  time.Duration // until one more token is there; only the IETF style needs it
	RetryAfter time.Duration // 0 unless the call was refused and can pass later
}

// describe sets the values that report r, apart from the policy.
func (s *Style) describe(v *values, r *Result) {
	switch s {
	case Default:
		until := r.UntilFull
		if r.RetryAfter > 0 {
			until = time.Duration(field.Seconds(r.RetryAfter)) * time.Second
		}
		v.setDefault(r.Limit.limit, r.Remaining, field.Seconds(r.UntilFull), field.Seconds(time.Duration(r.Unix)+until))
	case IETF:
		next := r.UntilNext
		if r.RetryAfter > 0 {
			next = min(next, r.RetryAfter)
		}
		v[stateValue] = field.DraftState(r.Limit.name, r.Remaining, field.Seconds(next))
	case OnRefusal:
		v[limitValue], v[timeValue] = r.Limit.limit, r.Limit.window
	}
}

func (v *values) setDefault(limit string, remaining, reset, unix int64) {
	v[limitValue] = limit
	v[remainingValue], v[resetValue], v[timeValue] = field.Integers(remaining, reset, unix)
}
