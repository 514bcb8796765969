package field

import "net/http"

// Names are the names of three headers that give one bucket's limit, remaining tokens and reset.
type Names [3]string

// The two sets of names. Reset is a number of seconds, and XReset mostly a Unix time.
var (
	Plain = Names{Limit, Remaining, Reset}
	X     = Names{XLimit, XRemaining, XReset}
)

// Values returns the value of each header, or "". A proxy may have repeated the headers:
// back is 0 for their last values, 1 for those before, and so on.
func (names Names) Values(h http.Header, back int) (values [3]string) {
	for i, name := range names {
		if v := h[name]; back < len(v) {
			values[i] = v[len(v)-1-back]
		}
	}
	return values
}
