package ratelimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxForeign is the most items or values read of each header that another wrote.
const maxForeign = 32

// absorb takes in the headers in h, which another limiter or an upstream server
// may have written: their figures if they are closer or theyRefused, and their
// policy items, which it appends to policy. What does not parse is left out.
func (r *report) absorb(h http.Header, policy []byte, theyRefused bool) []byte {
	s, ours := r.limiter.style, r.figures
	offer := func(f figures) {
		if !r.refused && (!r.started || f != ours && (theyRefused || asClose(f.remaining, f.reset, r.remaining, r.reset))) {
			r.figures, r.started, theyRefused = f, true, false
		}
	}
	if s.kind == HeadersIETF {
		eachItem(h[s.names[1]], func(item string) {
			if f, ok := parseIETF(item); ok && (f.name != ours.name || f.remaining != ours.remaining) {
				offer(f)
			}
		})
	} else {
		now := seconds(time.Duration(r.limiter.clock.Now().Unix()))
		eachFigures(h, s.names, ours, now, offer)
	}
	eachItem(h[policyHeader], func(item string) {
		// One field cannot mix the two grammars. The default one starts with a count.
		if counted := '0' <= item[0] && item[0] <= '9'; counted == (s.kind == HeadersDefault) {
			policy = appendItem(policy, item)
		}
	})
	return policy
}

// eachFigures yields the figures in the default style's headers that are not ours.
// A server may send the plain headers, those with X-, or both.
func eachFigures(h http.Header, names []string, ours figures, now int64, yield func(figures)) {
	for back := 1; back <= min(max(len(h[names[2]]), len(h[names[5]])), maxForeign); back++ {
		plain, plainOK := parseFigures(h, names[1:4], back)
		x, xOK := parseFigures(h, names[4:7], back)
		plain.time = now + plain.reset
		if plainOK && xOK && x.limit == plain.limit && x.remaining == plain.remaining {
			plain.time, xOK = x.reset, false
		}
		if plainOK && (plain.limit != ours.limit || plain.remaining != ours.remaining || plain.reset != ours.reset) {
			yield(plain)
		}
		if xOK && (x.limit != ours.limit || x.remaining != ours.remaining || x.reset != ours.time) {
			if x.time = x.reset; x.time < now/2 { // some servers send seconds, not a Unix time
				x.time += now
			}
			x.reset = max(x.time-now, 0)
			yield(x)
		}
	}
}

// parseFigures reads a limit, a remaining and a reset header, each at the given
// place from its end. Only the reset may be missing.
func parseFigures(h http.Header, names []string, back int) (f figures, ok bool) {
	read := func(name string) (int64, bool) {
		if v := h[name]; len(v) >= back {
			return parseNumber(v[len(v)-back])
		}
		return 0, false
	}
	var limitOK bool
	f.limit, limitOK = read(names[0])
	f.remaining, ok = read(names[1])
	f.reset, _ = read(names[2])
	return f, ok && limitOK
}

// parseIETF reads an item of the RateLimit header.
func parseIETF(item string) (f figures, ok bool) {
	end := strings.LastIndexByte(item, '"') + 1
	name, params, _ := strings.Cut(item[end:], ";")
	f.name = item[:end+len(name)]
	for param := range strings.SplitSeq(params, ";") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(param), "="); key {
		case "r":
			f.remaining, ok = parseNumber(value)
		case "t":
			f.time, _ = parseNumber(value)
			f.reset = f.time
		}
	}
	return f, ok && f.name != ""
}

func parseNumber(text string) (int64, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil || n > maxNumber {
		return 0, false
	}
	return int64(n), true
}

// eachItem yields the items of a list header. It drops one whose quote is not closed.
func eachItem(lines []string, yield func(item string)) {
	n := 0
	for _, line := range lines {
		start, inQuotes := 0, false
		for i := 0; i <= len(line) && n < maxForeign; i++ {
			switch {
			case i == len(line) || line[i] == ',':
				if item := strings.TrimSpace(line[start:i]); !inQuotes {
					if start = i + 1; item != "" {
						n++
						yield(item)
					}
				}
			case line[i] == '"':
				inQuotes = !inQuotes
			case line[i] == '\\' && inQuotes:
				i++
			}
		}
	}
}
