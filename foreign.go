package ratelimit

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
)

// maxForeign is the most items or values read of each header that another wrote.
const maxForeign = 32

// absorb takes in the headers in h that another limiter or an upstream server
// wrote: their figures if they are closer or theyRefused, and their policy items.
// What does not parse is left out.
func (r *report) absorb(h http.Header, theyRefused bool) {
	// prefer reports whether their figures replace those of the report.
	prefer := func(remaining, reset int64) bool {
		if r.refused || r.started && !theyRefused && !asClose(remaining, reset, r.remaining, r.reset) {
			return false
		}
		r.remaining, r.reset, r.started, theyRefused = remaining, reset, true, false
		return true
	}
	s, ours := r.limiter.style, r.values // h may hold slices of r.values, so those change last
	next := ours
	if s.kind == HeadersIETF {
		eachItem(h[draftHeader], func(item string) {
			if remaining, reset, ok := parseDraft(item); ok && item != ours[draftValue] && prefer(remaining, reset) {
				next[draftValue] = item
			}
		})
	} else {
		now := seconds(time.Duration(r.limiter.clock.Now().Unix()))
		eachFigures(h, s.fields, &ours, now, func(f figures) {
			if prefer(f.remaining, f.reset) {
				next.setDefault(strconv.FormatInt(f.limit, 10), f.remaining, f.reset, f.unix)
			}
		})
	}
	eachItem(h[policyHeader], func(item string) {
		// One field cannot mix the two grammars. The default one starts with a count.
		if counted := '0' <= item[0] && item[0] <= '9'; counted == (s.kind == HeadersDefault) {
			next[policyValue] = withItem(next[policyValue], item)
		}
	})
	r.values = next
}

// figures are the numbers in the default style's headers.
type figures struct{ limit, remaining, reset, unix int64 }

// eachFigures yields the figures in h that are not ours. A server may send the
// plain headers, those with X-, or both.
func eachFigures(h http.Header, fields []header, ours *values, now int64, yield func(figures)) {
	for back := 1; back <= maxForeign; back++ {
		plain, plainOK, morePlain := parseFigures(h, fields[1:4], back, ours)
		x, xOK, moreX := parseFigures(h, fields[4:7], back, ours)
		if x.unix = x.reset; x.unix < now/2 { // some servers send seconds, not a Unix time
			x.unix += now
		}
		x.reset, plain.unix = max(x.unix-now, 0), now+plain.reset
		if x.limit == plain.limit && x.remaining == plain.remaining && morePlain && moreX {
			plain.unix, xOK = x.unix, xOK && !plainOK
		}
		if plainOK {
			yield(plain)
		}
		if xOK {
			yield(x)
		}
		if !morePlain && !moreX {
			return
		}
	}
}

// parseFigures reads a limit, a remaining and a reset header, each at the given
// place from its end. They are found if the first two are there, and are theirs if
// those parse and one of the three differs from ours.
func parseFigures(h http.Header, fields []header, back int, ours *values) (f figures, theirs, found bool) {
	var numbers [3]int64
	valid := true
	for i, header := range fields {
		v := h[header.name]
		if len(v) < back {
			if i < 2 {
				return f, false, false
			}
			break
		}
		var ok bool
		numbers[i], ok = parseNumber(v[len(v)-back])
		valid, theirs = valid && (ok || i == 2), theirs || v[len(v)-back] != ours[header.value]
	}
	return figures{limit: numbers[0], remaining: numbers[1], reset: numbers[2]}, valid && theirs, true
}

// parseDraft reads an item of the RateLimit header. Draft 12 renames r and t to a and w.
func parseDraft(item string) (remaining, reset int64, ok bool) {
	_, params, _ := strings.Cut(item[strings.LastIndexByte(item, '"')+1:], ";")
	for param := range strings.SplitSeq(params, ";") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(param), "="); key {
		case "r", "a":
			remaining, ok = parseNumber(value)
		case "t", "w":
			reset, _ = parseNumber(value)
		}
	}
	return remaining, reset, ok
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
		for more := true; more && n < maxForeign; {
			var item string
			if item, line, more = field.Cut(line, ','); item != "" {
				n++
				yield(item)
			}
		}
	}
}
