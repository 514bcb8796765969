package field

import (
	"iter"
	"strconv"
	"strings"
)

// No more than this much of a list is read.
const (
	maxItems      = 32
	maxLineLength = 4 << 10
)

// An Item is a member of RateLimit-Policy or of RateLimit. Each number may be [Absent].
//
// RateLimit-Policy has two grammars, which one header cannot mix. In the counted one an
// item is `50;w=1;burst=100;name="send"`, and in the IETF draft's it is `"send";q=50;w=1`.
// An item of RateLimit is `"send";r=99;t=1`.
type Item struct {
	Text    string // the whole item, as it was sent
	Counted bool   // it is in the counted grammar
	Name    string // with its escapes, which can be written in only one way

	Partition string // the draft's pk, as it was sent: which of the bucket's counts is meant

	Quota, Window, Burst int64 // Quota tokens come back in Window seconds, up to Burst
	OtherUnit            bool  // the tokens are not requests

	Remaining, Reset int64 // Remaining tokens are left, and there are more in Reset seconds
}

// CountedPolicy returns an item of RateLimit-Policy in the counted grammar. Here and
// below, name comes from [Quote].
func CountedPolicy(name string, quota, window, burst int64) string {
	return itoa(quota) + ";w=" + itoa(window) + ";burst=" + itoa(burst) + ";name=" + name
}

// DraftPolicy returns an item of RateLimit-Policy in the IETF draft's grammar. The window may be [Absent].
func DraftPolicy(name string, quota, window int64) string {
	if window == Absent {
		return name + ";q=" + itoa(quota)
	}
	return name + ";q=" + itoa(quota) + ";w=" + itoa(window)
}

// InFlightUnit ends an item of RateLimit-Policy that counts calls in flight, in either grammar.
const InFlightUnit = `;qu="concurrent-requests"`

// DraftState returns an item of RateLimit.
func DraftState(name string, remaining, reset int64) string {
	b := append(append(make([]byte, 0, 96), name...), ";r="...)
	b = append(strconv.AppendInt(b, remaining, 10), ";t="...)
	return string(strconv.AppendInt(b, reset, 10))
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }

// With returns list with item at its end, unless it is in the list already.
func With(list, item string) string {
	if list == "" {
		return item
	}
	for rest, more := list, true; more; {
		var other string
		if other, rest, more = cut(rest, ','); other == item {
			return list
		}
	}
	return list + ", " + item
}

// IsNearlyTooLong reports whether list is so long that [Items] may read only one more item after
// it.
func IsNearlyTooLong(list string) bool {
	const shortItem, longItem = 8, 256
	return len(list) > shortItem*maxItems && (len(list) > maxLineLength-2*longItem || strings.Count(list, ",")+2 >= maxItems)
}

// Items yields the items in the lines of a header, and whether each is well formed. If the list is
// too long, it stops with an item that is marked as malformed.
func Items(lines []string) iter.Seq2[Item, bool] {
	return func(yield func(Item, bool) bool) {
		n := 0
		for _, line := range lines {
			for more := true; more; n++ {
				if n == maxItems || len(line) > maxLineLength {
					yield(Item{}, false)
					return
				}
				var text string
				if text, line, more = cut(line, ','); !yield(readItem(text)) {
					return
				}
			}
		}
	}
}

// readItem does not check the values of parameters that it does not know.
func readItem(text string) (Item, bool) {
	head, params, more := cut(text, ';')
	it := Item{Text: text, Quota: Integer(head), Window: Absent, Remaining: Absent, Reset: Absent}
	it.Burst, it.Counted = it.Quota, it.Quota != Absent
	ok := it.Counted
	if !ok {
		it.Name, ok = unquote(head)
	}
	number := func(value string) int64 {
		n := Integer(value)
		ok = n != Absent
		return n
	}
	for ok && more {
		var param string
		param, params, more = cut(params, ';')
		switch key, value, _ := strings.Cut(param, "="); key {
		case "q":
			it.Quota = number(value)
		case "burst":
			it.Burst = number(value)
		case "r", "a": // draft 12 renames r and t to a and w
			it.Remaining = number(value)
		case "t":
			it.Reset = number(value)
		case "w":
			it.Window = number(value)
		case "name":
			it.Name, ok = unquote(value)
		case "pk":
			it.Partition = value
		case "qu":
			unit, _ := unquote(value)
			it.OtherUnit = unit != "requests"
		case "":
			ok = false
		}
	}
	if it.Reset == Absent {
		it.Reset = it.Window
	}
	return it, ok
}
