// Package field splits the values of structured header fields; see RFC 9651.
package field

import "strings"

// Cut cuts s at the first sep outside quotes, and trims the part before it. If a
// quote is left open, that part is "" and nothing is found.
func Cut(s string, sep byte) (before, after string, found bool) {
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
