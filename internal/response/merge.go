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

// absorb merges into r the headers in h that another limiter or an upstream server wrote. Their
// policy items are added to ours. Their figures replace ours if their bucket is closer to running
// out, or if theyRefused is set. Anything that does not parse is left out.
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
		// Draft 07 has the same header, with no name in it.
		if f, ok := readFigures(field.Members(h[field.State]), r.by.Now()); ok && prefer(f.remaining, f.reset) {
			next[stateValue] = field.DraftState(`"upstream"`, f.remaining, f.reset)
		}
		for it, ok := range field.Items(h[field.State]) {
			if ok && it.Remaining != field.Absent && it.Text != r.values[stateValue] && prefer(it.Remaining, max(it.Reset, 0)) {
				name, params := splitName(it)
				next[stateValue] = cmp.Or(renamed[name], name) + params
			}
		}
	} else {
		for f := range foreignFigures(h, &r.values, r.by.Now()) {
			if prefer(f.remaining, f.reset) {
				next.setDefault(strconv.FormatInt(f.limit, 10), f.remaining, f.reset, f.unix)
			}
		}
	}
	r.values = next
}

// figures are those of another limiter's bucket. The reset is given both in seconds and as a Unix time.
type figures struct{ limit, remaining, reset, unix int64 }

// foreignFigures yields the figures in h that are not ours. A server may send the plain
// headers, those with X-, or both.
func foreignFigures(h http.Header, ours *values, now time.Time) iter.Seq[figures] {
	return func(yield func(figures) bool) {
		read := func(texts [3]string, ourReset string) (_ figures, theirs bool) {
			f, ok := readFigures(texts, now)
			same := texts[0] == ours[limitValue] && texts[1] == ours[remainingValue] && (texts[2] == "" || texts[2] == ourReset)
			return f, ok && !same
		}
		for back := range min(max(len(h[field.Limit]), len(h[field.XLimit])), maxRepeats) {
			plain, plainIsTheirs := read(field.Plain.Values(h, back), ours[resetValue])
			x, xIsTheirs := read(field.X.Values(h, back), ours[timeValue])
			if x.limit == plain.limit && x.remaining == plain.remaining { // both speak of one bucket
				plain.unix, xIsTheirs = x.unix, xIsTheirs && !plainIsTheirs
			}
			if plainIsTheirs && !yield(plain) || xIsTheirs && !yield(x) {
				return
			}
		}
	}
}

// readFigures reads the texts of a limit, the remaining tokens and a reset, and reports whether the first two are valid.
func readFigures(texts [3]string, now time.Time) (figures, bool) {
	q, ok := field.ParseQuota(texts, nil, now) // with no Date, a Unix time is passed on as it came
	reset := max(q.Reset, 0)
	return figures{q.Limit, q.Remaining, field.Seconds(reset), field.Seconds(time.Duration(now.UnixNano()) + reset)},
		ok && q.Limit != field.Absent && q.Remaining != field.Absent
}
