// Package forwarded reads the addresses in forwarding headers, such as X-Forwarded-For.
//
// Each entry is a hop, and [Hops] reads them from the right. Only the right end was written by a
// trusted proxy, so nothing that a client has put further left can change how it is read.
package forwarded

import (
	"net/netip"
	"strings"
)

// No more than this much of a header is read.
const (
	maxHops  = 32
	maxBytes = 8 << 10
)

// ParseAddr reads an address that may have brackets, a zone and a port. It returns the address
// unmapped and without its zone, and the text of the address itself. If s does not parse, the
// address is the zero Addr.
func ParseAddr(s string) (netip.Addr, string) {
	if inner, ok := strings.CutPrefix(s, "["); ok {
		end := strings.LastIndexByte(inner, ']') // a zone may have brackets in it
		if port := inner[end+1:]; end < 0 || port != "" && port[0] != ':' {
			return netip.Addr{}, ""
		}
		s = inner[:end]
	} else if i := strings.IndexByte(s, ':'); i >= 0 && i == strings.LastIndexByte(s, ':') {
		s = s[:i]
	}
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Is4() {
		return addr, s
	}
	return addr.Unmap().WithZone(""), s
}

// Hops walks the entries of a header from right to left.
type Hops struct {
	lines       []string
	line        string // what is left of the current one
	cut         bool   // line has lost its left end
	rfc7239     bool
	hops, bytes int
}

// NewHops returns a walk of lines: plain lists, or those of the Forwarded header.
func NewHops(lines []string, rfc7239 bool) Hops { return Hops{lines: lines, rfc7239: rfc7239} }

// Next returns the next entry as ParseAddr does. It returns the zero Addr at the end of the header,
// after too many hops or bytes, or if the entry does not parse.
func (h *Hops) Next() (netip.Addr, string) {
	for ; h.hops < maxHops; h.hops++ {
		if h.line == "" {
			if len(h.lines) == 0 || h.cut {
				break
			}
			last := len(h.lines) - 1
			h.line, h.lines = h.lines[last], h.lines[:last]
			if h.bytes += len(h.line); h.bytes > maxBytes {
				h.line, h.cut = h.line[h.bytes-maxBytes:], true
			}
		}
		var entry string
		var whole bool
		if h.line, entry, whole = cutLast(h.line, ',', h.rfc7239); h.cut && !whole {
			break
		}
		if entry == "" {
			continue
		}
		h.hops++
		if h.rfc7239 {
			entry = forParameter(entry)
		}
		return ParseAddr(entry)
	}
	return netip.Addr{}, ""
}

// AtEnd reports whether the walk has read all of the header.
func (h *Hops) AtEnd() bool { return h.line == "" && len(h.lines) == 0 }

// First returns the leftmost address that a walk of lines reaches, which claims to be the original
// client's. It returns the zero Addr if there is none.
func First(lines []string, rfc7239 bool) (first netip.Addr) {
	hops := NewHops(lines, rfc7239)
	for hop, _ := hops.Next(); hop.IsValid(); hop, _ = hops.Next() {
		first = hop
	}
	return first
}

// forParameter returns the value of "for" in an element of the Forwarded header.
func forParameter(element string) string {
	for element != "" {
		var pair string
		element, pair, _ = cutLast(element, ';', true)
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			return strings.Trim(value, "\" \t")
		}
	}
	return ""
}

// cutLast splits s at its last separator, outside quoted strings if there are
// such, and trims what follows. Without a separator that is all of s.
func cutLast(s string, separator byte, quotes bool) (before, after string, found bool) {
	inQuotes := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case s[i] == separator && !inQuotes:
			return s[:i], strings.TrimSpace(s[i+1:]), true
		case s[i] == '"' && quotes:
			// Seen from the right, a quote inside a string is escaped or opens it.
			inQuotes = !inQuotes || i > 0 && s[i-1] == '\\'
		}
	}
	return "", strings.TrimSpace(s), false
}
