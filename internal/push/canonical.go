package push

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/decimal"
)

// Distinct returns the canonical forms of names, sorted and without repeats or blanks. It does not modify names.
//
// A canonical name is in lower case and has no surrounding white space. Two names have the same canonical form
// if strings.EqualFold, strings.ToLower or strings.ToUpper would make them equal.
func Distinct(names []string) []string {
	distinct := slices.Grow([]string(nil), len(names))
	for _, name := range names {
		if name = strings.TrimSpace(name); name != "" {
			distinct = append(distinct, strings.Map(fold, name))
		}
	}
	slices.Sort(distinct)
	return slices.Compact(distinct)
}

// fold goes through upper case because some letters, such as sigma, have two
// lower cases.
func fold(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }

// appendName appends the canonical name for the inside of a JSON string.
func appendName(dst, raw []byte) []byte {
	if bytes.IndexByte(raw, '\\') >= 0 {
		raw = appendUnescaped(make([]byte, 0, 64), raw)
	}
	for _, r := range string(bytes.TrimSpace(raw)) {
		dst = utf8.AppendRune(dst, fold(r))
	}
	return dst
}

// appendValue appends the canonical text of the value that s reads next:
// compact JSON with canonical names for strings, and one spelling of a number.
func appendValue(dst []byte, s *scanner) []byte {
	switch s.peek() {
	case '{':
		o := object{}
		o.read(s)
		return o.appendTo(dst)
	case '[':
		dst = append(dst, '[')
		for more, comma := s.enter(']'), ""; more; more, comma = s.next(']'), "," {
			dst = appendValue(append(dst, comma...), s)
		}
		return append(dst, ']')
	case '"':
		return appendString(dst, s.quoted())
	case 't', 'f', 'n':
		start := s.pos
		s.skip()
		return append(dst, s.text[start:s.pos]...)
	}
	start := s.pos
	if s.number(); s.failed {
		return dst
	}
	return append(dst, strings.ToLower(decimal.Canonical(string(s.text[start:s.pos])))...)
}

// appendString appends the canonical name for raw in quotes. It escapes only
// what would make the text ambiguous.
func appendString(dst, raw []byte) []byte {
	dst = append(dst, '"')
	for _, c := range appendName(make([]byte, 0, 64), raw) {
		if c == '"' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// An object maps the canonical text of each key to that of its value.
type object map[string]string

// read adds the members of the object that s reads next. As in a struct, a
// later value replaces an earlier one, unless it is null.
func (o object) read(s *scanner) {
	var buf []byte
	for more := s.enter('}'); more; more = s.next('}') {
		buf = appendString(slices.Grow(buf[:0], 32), s.key())
		split := len(buf)
		buf = appendValue(buf, s)
		member := string(buf)
		if key, value := member[:split], member[split:]; value != "null" || o[key] == "" {
			o[key] = value
		}
	}
}

// maxObjectText is the longest canonical text that an object may have. A longer text is replaced by its hash,
// so that deeply nested objects do not copy it once for each level.
const maxObjectText = 256

// appendTo appends the canonical text of o, with the keys in order.
func (o object) appendTo(dst []byte) []byte {
	keys, size := make([]string, 0, len(o)), len("{}")
	for key, value := range o {
		keys = append(keys, key)
		size += len(key) + len(value) + len(":,")
	}
	slices.Sort(keys)

	start := len(dst)
	dst = append(slices.Grow(dst, size), '{')
	for i, key := range keys {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(append(append(dst, key...), ':'), o[key]...)
	}
	dst = append(dst, '}')
	if len(dst)-start > maxObjectText {
		digest := sha256.Sum256(dst[start:])
		return hex.AppendEncode(append(dst[:start], '#'), digest[:])
	}
	return dst
}
