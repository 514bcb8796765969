package admin

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// formatNumber returns n with commas.
func formatNumber(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// formatKeyPart returns a part of a key as it is, or in quotes if it has anything that could not be seen.
func formatKeyPart(part string) string {
	hidden := func(r rune) bool { return !strconv.IsPrint(r) || r == '"' }
	if part == "" || part != strings.TrimSpace(part) || !utf8.ValidString(part) || strings.ContainsFunc(part, hidden) {
		return strconv.Quote(part)
	}
	return part
}

// formatDuration returns d in its two largest units, rounded up to seconds.
func formatDuration(d time.Duration) string {
	s := int64((d + time.Second - 1) / time.Second)
	switch {
	case s < 60:
		return fmt.Sprintf("%d s", s)
	case s < 3600:
		return fmt.Sprintf("%d min %d s", s/60, s%60)
	case s < 48*3600:
		return fmt.Sprintf("%d h %d min", s/3600, s/60%60)
	}
	return fmt.Sprintf("%d days %d h", s/86400, s/3600%24)
}
