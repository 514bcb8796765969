package push

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth is the deepest nesting that encoding/json accepts.
const maxDepth = 10_000

// A scanner steps through JSON without allocating, and accepts exactly what
// encoding/json does. At a syntax error it sets failed and jumps to the end,
// which ends every loop, so callers need to check only once.
type scanner struct {
	text   []byte
	pos    int
	depth  int
	failed bool
}

func (s *scanner) fail() { s.pos, s.failed = len(s.text), true }

// peek passes over white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.text); s.pos++ {
		if c := s.text[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// accept reads c if it is the very next byte.
func (s *scanner) accept(c byte) bool {
	if s.pos < len(s.text) && s.text[s.pos] == c {
		s.pos++
		return true
	}
	return false
}

// expect reads white space and then c.
func (s *scanner) expect(c byte) {
	if s.peek() == c {
		s.pos++
	} else {
		s.fail()
	}
}

// enter reads an opening bracket, which the caller has seen with peek, and
// reports whether an item follows.
func (s *scanner) enter(closer byte) bool {
	s.pos++
	if s.depth++; s.depth > maxDepth {
		s.fail()
		return false
	}
	return s.peek() != closer || s.next(closer)
}

// next reads the comma or bracket after an item, and reports whether another
// item follows.
func (s *scanner) next(closer byte) bool {
	if s.peek() == ',' {
		s.pos++
		return true
	}
	s.expect(closer)
	s.depth--
	return false
}

// atEmpty reports whether the next value starts as null, [] or {} does.
func (s *scanner) atEmpty() bool {
	c := s.peek()
	if c != '[' && c != '{' {
		return c == 'n'
	}
	inside := scanner{text: s.text, pos: s.pos + 1}
	return inside.peek() == ']' || inside.peek() == '}'
}

// skip reads any value.
func (s *scanner) skip() {
	switch s.peek() {
	case '{':
		for more := s.enter('}'); more; more = s.next('}') {
			s.key()
			s.skip()
		}
	case '[':
		for more := s.enter(']'); more; more = s.next(']') {
			s.skip()
		}
	case '"':
		s.quoted()
	case 't':
		s.word("true")
	case 'f':
		s.word("false")
	case 'n':
		s.word("null")
	default:
		s.number()
	}
}

func (s *scanner) word(w string) {
	if bytes.HasPrefix(s.text[s.pos:], []byte(w)) {
		s.pos += len(w)
	} else {
		s.fail()
	}
}

func (s *scanner) number() {
	s.accept('-')
	if !s.accept('0') {
		s.digits()
	}
	if s.accept('.') {
		s.digits()
	}
	if s.accept('e') || s.accept('E') {
		if !s.accept('+') {
			s.accept('-')
		}
		s.digits()
	}
}

// digits reads one digit or more.
func (s *scanner) digits() {
	i := s.pos
	for i < len(s.text) && s.text[i]-'0' <= 9 {
		i++
	}
	if i == s.pos {
		s.fail()
	} else {
		s.pos = i
	}
}

// key reads a key and its colon, and returns what is between the quotes.
func (s *scanner) key() []byte {
	key := s.quoted()
	s.expect(':')
	return key
}

// quoted reads a string and returns what is between the quotes.
func (s *scanner) quoted() []byte {
	s.expect('"')
	rest := s.text[s.pos:]
	for i := 0; i < len(rest) && rest[i] >= ' '; i++ {
		switch rest[i] {
		case '"':
			s.pos += i + 1
			return rest[:i]
		case '\\':
			_, size := escape(rest[i:])
			if size == 0 {
				s.fail()
				return nil
			}
			i += size - 1
		}
	}
	s.fail()
	return nil
}

// escape decodes the escape at the start of b. The size is 0 if there is none.
func escape(b []byte) (r rune, size int) {
	if len(b) < 2 || b[0] != '\\' {
		return 0, 0
	}
	if b[1] == 'u' && len(b) >= 6 {
		var unit [2]byte
		if _, err := hex.Decode(unit[:], b[2:6]); err == nil {
			return rune(unit[0])<<8 | rune(unit[1]), 6
		}
	}
	if i := strings.IndexByte(`"\/bfnrt`, b[1]); i >= 0 {
		return rune("\"\\/\b\f\n\r\t"[i]), 2
	}
	return 0, 0
}

// appendUnescaped appends the inside of a valid string with its escapes
// decoded. A lone surrogate becomes U+FFFD.
func appendUnescaped(dst, raw []byte) []byte {
	for len(raw) > 0 {
		r, size := escape(raw)
		if size == 0 {
			dst, raw = append(dst, raw[0]), raw[1:]
			continue
		}
		if utf16.IsSurrogate(r) {
			low, lowSize := escape(raw[size:])
			if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
				size += lowSize
			}
		}
		dst, raw = utf8.AppendRune(dst, r), raw[size:]
	}
	return dst
}
