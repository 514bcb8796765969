package client

import (
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/field"
)

// An item is a member of RateLimit-Policy or RateLimit, in either grammar. Each number may be absent.
type item struct {
	name                            string // with its escapes, which RFC 9651 allows one way to write
	quota, window, burst, remaining int64
	otherUnit                       bool // the quota is not a number of requests
}

// eachItem calls f for each item of an RFC 9651 list. If it returns false the list is malformed, and the items
// seen so far must be dropped. The values of parameters that it does not know are not checked.
func eachItem(lines []string, f func(item)) bool {
	n := 0
	for _, line := range lines {
		if len(line) > maxLineLength {
			return false
		}
		for more := true; more; n++ {
			var member string
			member, line, more = field.Cut(line, ',')
			it, ok := readItem(member)
			if !ok || n == maxBuckets {
				return false
			}
			f(it)
		}
	}
	return true
}

func readItem(member string) (item, bool) {
	head, params, more := field.Cut(member, ';')
	it := item{quota: integer(head), window: absent, remaining: absent}
	it.burst = it.quota // the older grammar's default
	ok := it.quota != absent
	if !ok {
		it.name, ok = text(head)
	}
	number := func(value string) int64 {
		n := integer(value)
		ok = n != absent
		return n
	}
	for ok && more {
		var param string
		param, params, more = field.Cut(params, ';')
		switch key, value, _ := strings.Cut(param, "="); key {
		case "q":
			it.quota = number(value)
		case "w":
			it.window = number(value)
		case "burst":
			it.burst = number(value)
		case "r", "a":
			it.remaining = number(value)
		case "name":
			it.name, ok = text(value)
		case "qu":
			unit, _ := text(value)
			it.otherUnit = unit != "requests"
		case "":
			ok = false
		}
	}
	return it, ok
}

// text returns the content of a string or token.
func text(s string) (string, bool) {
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

// integer returns the value of an integer that is not negative, or else absent.
func integer(s string) int64 {
	if len(s) > 15 || !isDigits(s) {
		return absent
	}
	n, _ := strconv.ParseInt(s, 10, 64) // 15 digits always fit
	return n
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
