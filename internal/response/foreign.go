package response

import (
	"cmp"
	"iter"
	"net/http"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

// maxRepeats is the most values that are read of a header that others have repeated.
const maxRepeats = 32

// absorb takes in the headers in h that another limiter or an upstream server wrote.
// Their policy items join ours, and their figures replace ours if their bucket is
// closer to running out or theyRefused. What does not parse is left out.
func (r *Report) absorb(h http.Header, theyRefused bool) {
	prefer := func(remaining, seconds int64) bool {
		reset := min(time.Duration(seconds), field.LongestWait/time.Second) * time.Second
		if r.refused || r.started && !theyRefused && !AsClose(remaining, reset, r.remaining, r.reset) {
			return false
		}
		r.remaining, r.reset, r.started, theyRefused = remaining, reset, true, false
		return true
	}
	style, next := r.by.Style, r.values // h may hold slices of r.values, so those change last
	var renamed map[string]string
	for it, ok := range field.Items(h[field.Policy]) {
		switch {
		case ok && it.Counted && style == Default:
			next[policyValue] = field.With(next[policyValue], it.Text)
		case ok && !it.Counted && style == IETF:
			name, params := splitName(it)
			var listedAs string
			if next[policyValue], listedAs = withDraftItem(next[policyValue], name, params); listedAs != name {
				if renamed == nil {
					renamed = map[string]string{}
				}
				renamed[name] = listedAs
			}
		}
	}
	if style == IETF {
		for it, ok := range field.Items(h[field.State]) {
			if ok && it.Remaining != field.Absent && it.Text != r.values[stateValue] && prefer(it.Remaining, max(it.Reset, 0)) {
				name, params := splitName(it)
				next[stateValue] = cmp.Or(renamed[name], name) + params
			}
		}
	} else {
		for f := range foreignFigures(h, &r.values, field.Seconds(time.Duration(r.by.Now().UnixNano()))) {
			if prefer(f.Remaining, f.Reset) {
				next.setDefault(strconv.FormatInt(f.Limit, 10), f.Remaining, f.Reset, f.unix)
			}
		}
	}
	r.values = next
}

// timedFigures have their reset both in seconds and as a Unix time.
type timedFigures struct {
	field.Figures
	unix int64
}

// foreignFigures yields the figures in h that are not ours, at the Unix time now. A
// server may send the plain headers, those with X-, or both.
func foreignFigures(h http.Header, ours *values, now int64) iter.Seq[timedFigures] {
	return func(yield func(timedFigures) bool) {
		for back := range min(max(len(h[field.Limit]), len(h[field.XLimit])), maxRepeats) {
			plain, plainIsTheirs := readFigures(field.Plain.Values(h, back), ours, resetValue)
			x, xIsTheirs := readFigures(field.X.Values(h, back), ours, timeValue)
			if x.unix = x.Reset; x.unix < now/2 { // some servers send seconds, not a Unix time
				x.unix += now
			}
			x.Reset, plain.unix = max(x.unix-now, 0), now+plain.Reset
			if x.Limit == plain.Limit && x.Remaining == plain.Remaining { // both speak of one bucket
				plain.unix, xIsTheirs = x.unix, xIsTheirs && !plainIsTheirs
			}
			if plainIsTheirs && !yield(plain) || xIsTheirs && !yield(x) {
				return
			}
		}
	}
}

// readFigures reads the values of three headers, and reports whether they are valid
// and differ from ours. reset is the index of our text for the third.
func readFigures(texts [3]string, ours *values, reset int) (_ timedFigures, theirs bool) {
	f, ok := field.ReadFigures(texts)
	f.Reset = max(f.Reset, 0)
	same := texts[0] == ours[limitValue] && texts[1] == ours[remainingValue] && (texts[2] == "" || texts[2] == ours[reset])
	return timedFigures{Figures: f}, ok && !same
}
