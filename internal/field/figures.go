package field

import (
	"net/http"
	"strconv"
)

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

// Integers returns the texts of three numbers, with one allocation for them all.
func Integers(a, b, c int64) (string, string, string) {
	text := strconv.AppendInt(make([]byte, 0, 64), a, 10)
	i := len(text)
	text = strconv.AppendInt(text, b, 10)
	j := len(text)
	all := string(strconv.AppendInt(text, c, 10))
	return all[:i], all[i:j], all[j:]
}
