// Package field reads and writes the values of the RateLimit headers, for the server and for the
// client. Their grammar is that of structured fields; see RFC 9651.
//
// Start reading at [Item], which is one entry of a list such as RateLimit-Policy. [ReadQuota] and
// [ReadRetryAfter] read the older headers that hold single numbers.
package field

import (
	"strconv"
	"strings"
	"time"
)

// The names of the headers, in Go's canonical case.
const (
	Policy     = "Ratelimit-Policy"
	State      = "Ratelimit" // the IETF draft's figures
	RetryAfter = "Retry-After"

	Limit     = "Ratelimit-Limit"
	Remaining = "Ratelimit-Remaining"
	Reset     = "Ratelimit-Reset"

	XLimit     = "X-Ratelimit-Limit"
	XRemaining = "X-Ratelimit-Remaining"
	XReset     = "X-Ratelimit-Reset"
	XWindow    = "X-Ratelimit-Window"
)

const (
	// MaxInteger is the largest integer in a structured field.
	MaxInteger = 999_999_999_999_999

	// Absent stands for a number that was not sent, or is not valid.
	Absent = -1
)

// Seconds returns d in whole seconds, rounded up, as every header gives a time.
func Seconds(d time.Duration) int64 {
	s := int64(d / time.Second)
	if d%time.Second > 0 {
		s++
	}
	return s
}

// Integer returns the value of an integer that is not negative, or else [Absent].
func Integer(s string) int64 {
	if len(s) > 15 || !isDigits(s) {
		return Absent
	}
	n, _ := strconv.ParseInt(s, 10, 64) // 15 digits always fit
	return n
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Quote returns printable ASCII as a string of a structured field.
func Quote(text string) string { return `"` + escaper.Replace(text) + `"` }

// unquote returns the content of a string, with its escapes, or a token.
func unquote(s string) (string, bool) {
	if len(s) < 2 || s[0] != '"' || s[len(s)-1] != '"' {
		return s, isToken(s)
	}
	s = s[1 : len(s)-1]
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '\\' && i+1 < len(s) && (s[i+1] == '"' || s[i+1] == '\\'):
			i++
		case c == '\\' || c == '"' || c < ' ' || c > '~':
			return "", false
		}
	}
	return s, true
}

// cut cuts s at the first sep outside quotes, and trims the part before it. If a
// quote is left open, that part is "" and nothing is found.
func cut(s string, sep byte) (before, after string, found bool) {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == sep && !quoted:
			return strings.TrimSpace(s[:i]), s[i+1:], true
		}
	}
	if quoted {
		return "", "", false
	}
	return strings.TrimSpace(s), "", false
}

// cutDecimal returns the digits on each side of the point, and whether s is a number
// such as 12 or 12.5.
func cutDecimal(s string) (whole, fraction string, ok bool) {
	whole, fraction, found := strings.Cut(s, ".")
	return whole, fraction, isDigits(whole) && (!found || isDigits(fraction))
}

func isToken(s string) bool {
	for i, c := range s {
		starts := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '*'
		if !starts && (i == 0 || !isDigit(c) && !strings.ContainsRune("!#$%&'+-.^_`|~:/", c)) {
			return false
		}
	}
	return s != ""
}

func isDigits(s string) bool {
	for _, c := range s {
		if !isDigit(c) {
			return false
		}
	}
	return s != ""
}

func isDigit(c rune) bool { return '0' <= c && c <= '9' }
