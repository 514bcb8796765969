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
	X         = &Style{[]header{{field.XLimit, limitValue}, {field.XRemaining, remainingValue}, {field.XReset, timeValue}}}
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

// mergeKey returns a header that every response in this style has, by which another limiter's
// headers are recognised. It returns "" for a style that cannot be merged.
func (s *Style) mergeKey() string {
	switch s {
	case Default, IETF:
		return field.Policy
	case X:
		return field.XRemaining
	}
	return ""
}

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
	case X:
		l.limit = strconv.FormatInt(burst, 10)
	case OnRefusal:
		l.limit, l.window = strconv.FormatInt(count, 10), strconv.FormatInt(window, 10)
	}
}

// InitPlaces is Init for a limit on calls in flight. Such a limit has no window, so it gives 1 s,
// the wait that its refusals state.
func (l *Limit) InitPlaces(s *Style, bucket string, places int64) {
	if l.Init(s, bucket, places, 1, places); s == IETF {
		l.policy = field.DraftPolicy(l.name, places, field.Absent)
	}
	if l.policy != "" {
		l.policy += field.InFlightUnit
	}
}

// A listing is a RateLimit-Policy before and after one item was added to it, and the
// name that the item has there in the IETF style.
type listing struct{ before, after, name string }

// listedAfter returns policy with the item of l added, and the name under which it is listed.
// Requests mostly repeat the same chain, so l caches the last result.
func (l *Limit) listedAfter(policy string) (after, name string) {
	if policy == "" || policy == l.policy {
		return l.policy, l.name
	}
	last := l.listed.Load()
	if last != nil && (last.before == policy || last.after == policy) {
		return last.after, last.name
	}
	if l.name == "" {
		after = field.With(policy, l.policy)
	} else {
		after, name = withDraftItem(policy, l.name, l.policy[len(l.name):])
	}
	if after != policy || name != "" { // the IETF style asks again, for the name
		l.listed.Store(&listing{policy, after, name})
	}
	return after, name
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
	case Default, X:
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
		_, name := r.Limit.listedAfter(v[policyValue])
		v[stateValue] = field.DraftState(name, r.Remaining, field.Seconds(next))
	case OnRefusal:
		v[limitValue], v[timeValue] = r.Limit.limit, r.Limit.window
	}
}

func (v *values) setDefault(limit string, remaining, reset, unix int64) {
	v[limitValue] = limit
	v[remainingValue], v[resetValue], v[timeValue] = field.Figures(remaining, reset, unix)
}
