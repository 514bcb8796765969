package field

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// hyphenated is the other common spelling of [X].
var hyphenated = Names{"X-Rate-Limit-Limit", "X-Rate-Limit-Remaining", "X-Rate-Limit-Reset"}

// A Quota is the state of one bucket, from headers that do not name it.
// Each number may be [Absent].
type Quota struct {
	Limit, Remaining int64
	Reset            time.Duration // from now

	// Truncated reports that the reset was a time of day in whole seconds. Some servers
	// round that down, so the true one may be up to a second later.
	Truncated bool

	// Informal reports that the headers start with X-. No standard says what their reset means.
	Informal bool
}

// ReadQuota returns the quota in the first of these forms that states either the remaining
// tokens or the reset: RateLimit as draft 07 has it, the three headers of the drafts before
// that, and the three X- headers in either spelling. It reports false if none does.
func ReadQuota(h http.Header, now time.Time) (Quota, bool) {
	best, found := ParseQuota(Members(h[State]), h, now)
	for _, names := range [...]*Names{&Plain, &X, &hyphenated} {
		if found {
			break
		}
		// Stacked limiters each add their own values. The one with the fewest tokens counts.
		for back := range min(max(len(h[names[1]]), 1), maxItems) {
			q, ok := ParseQuota(names.Values(h, back), h, now)
			if ok && (!found || q.Remaining != Absent && q.Remaining < best.Remaining) {
				best, found = q, true
				best.Informal = names != &Plain
			}
		}
	}
	return best, found
}

// ParseQuota reads the texts of a limit, the remaining tokens and a reset, from the response with
// the header h. It returns false if neither the remaining tokens nor the reset is valid.
func ParseQuota(values [3]string, h http.Header, now time.Time) (Quota, bool) {
	if values == [3]string{} {
		return Quota{}, false
	}
	q := Quota{Limit: readCount(values[0]), Remaining: readCount(values[1])}
	q.Reset, q.Truncated = readReset(values[2], h, now)
	return q, q.Remaining != Absent || q.Reset != Absent
}

// Members returns the three values in the lines of "limit=100, remaining=50, reset=5".
func Members(lines []string) (values [3]string) {
	for _, line := range lines {
		for more := len(line) <= maxLineLength; more; {
			var member string
			member, line, more = cut(line, ',')
			member, _, _ = cut(member, ';')
			key, value, _ := strings.Cut(member, "=")
			if i := slices.Index([]string{"limit", "remaining", "reset"}, key); i >= 0 {
				values[i] = value
			}
		}
	}
	return values
}

// readCount returns the whole number of tokens that a value starts with, or [Absent].
// Early drafts list policies after the limit, as in "100, 100;w=60", and some servers
// send a fraction.
func readCount(value string) int64 {
	value, _, _ = cut(value, ',')
	value, _, _ = cut(value, ';')
	whole, _, ok := cutDecimal(value)
	if !ok {
		return Absent
	}
	return Integer(whole)
}
