package push

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Content is the part of a notification that reaches a device.
type Content struct {
	Contents, Headings map[string]string // by language
	URL                string
	Buttons            []any
	Data               map[string]any
}

// ApplePayloadSize returns the size of n's Apple payload in the language where
// it is largest. It adds up sizes and builds nothing, so the parts that all
// languages share are read once.
func ApplePayloadSize(n Content) (int, error) {
	var payload jsonObjectSize
	if alert := largestAppleAlert(n); alert > 0 {
		payload.add("aps", len(`{"alert":}`)+alert)
	}
	if n.URL != "" {
		payload.add("url", jsonStringSize(n.URL))
	}
	if len(n.Buttons) > 0 {
		size, err := jsonListSize(n.Buttons, 0)
		if err != nil {
			return 0, err
		}
		payload.add("buttons", size)
	}
	if len(n.Data) > 0 {
		size, err := jsonMapSize(n.Data, 0)
		if err != nil {
			return 0, err
		}
		payload.add("data", size)
	}
	return payload.total(), nil
}

// largestAppleAlert returns the size of the largest {"title":…,"body":…}, or 0
// if no language has either.
func largestAppleAlert(n Content) int {
	titles := make(textSizes, len(n.Headings))
	titles.read(n.Headings)
	bodies := make(textSizes, len(n.Contents))
	bodies.read(n.Contents)

	largest := 0
	for _, languages := range []textSizes{titles, bodies} {
		for language := range languages {
			var alert jsonObjectSize
			if size := titles.in(language); size > 0 {
				alert.add("title", size)
			}
			if size := bodies.in(language); size > 0 {
				alert.add("body", size)
			}
			largest = max(largest, alert.total())
		}
	}
	return largest
}

// textSizes maps a language, in lower case, to the size of its text as JSON.
type textSizes map[string]int

// read adds the texts that are not empty. Of two spellings of one language,
// the larger text counts.
func (sizes textSizes) read(texts map[string]string) {
	for language, text := range texts {
		if text != "" {
			language = strings.ToLower(strings.TrimSpace(language))
			sizes[language] = max(sizes[language], jsonStringSize(text))
		}
	}
}

// in returns the size of the text that a language uses, or 0 if there is none.
func (sizes textSizes) in(language string) int {
	if size, ok := sizes[language]; ok {
		return size
	}
	return sizes["en"]
}

// A jsonObjectSize adds up the size of a compact JSON object.
type jsonObjectSize struct{ members, bytes int }

func (o *jsonObjectSize) add(key string, valueSize int) {
	o.members++
	o.bytes += jsonStringSize(key) + len(":") + valueSize
}

func (o *jsonObjectSize) total() int { return o.bytes + jsonPunctuation(o.members) }

// jsonPunctuation returns the size of the brackets and commas for some items.
func jsonPunctuation(items int) int { return 2 + max(items-1, 0) }

// maxJSONDepth is the deepest nesting that encoding/json decodes. Only a Go
// value can be deeper, as one that contains itself is.
const maxJSONDepth = 10_000

// jsonSize returns the size of value as compact JSON.
func jsonSize(value any, depth int) (int, error) {
	if depth > maxJSONDepth {
		return 0, errors.New("a value contains itself or is nested too deeply")
	}
	switch v := value.(type) {
	case nil:
		return len("null"), nil
	case bool:
		return len(strconv.FormatBool(v)), nil
	case json.Number:
		return len(v), nil
	case string:
		return jsonStringSize(v), nil
	case []any:
		return jsonListSize(v, depth)
	case map[string]any:
		return jsonMapSize(v, depth)
	}
	// A round trip turns any other type into the ones above, and undoes the
	// escapes that encoding/json adds.
	text, err := json.Marshal(value)
	if err != nil {
		return 0, err
	}
	var plain any
	if err := DecodeKeepingNumbers(text, &plain); err != nil {
		return 0, err
	}
	return jsonSize(plain, depth)
}

// DecodeKeepingNumbers decodes JSON with its numbers as [json.Number], so that none is rounded.
func DecodeKeepingNumbers[T any](text []byte, into *T) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return d.Decode(into)
}

func jsonListSize(list []any, depth int) (int, error) {
	if list == nil {
		return len("null"), nil
	}
	total := jsonPunctuation(len(list))
	for _, item := range list {
		size, err := jsonSize(item, depth+1)
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

func jsonMapSize(members map[string]any, depth int) (int, error) {
	if members == nil {
		return len("null"), nil
	}
	var object jsonObjectSize
	for key, value := range members {
		size, err := jsonSize(value, depth+1)
		if err != nil {
			return 0, err
		}
		object.add(key, size)
	}
	return object.total(), nil
}

// jsonStringSize returns the size of s as a JSON string with only the escapes
// that JSON requires. An invalid byte counts as the U+FFFD that replaces it.
func jsonStringSize(s string) int {
	if !utf8.ValidString(s) {
		s = string([]rune(s))
	}
	size := len(s) + len(`""`)
	for _, c := range []byte(s) {
		size += int(jsonEscapeCost[c])
	}
	return size
}

// jsonEscapeCost is how many bytes escaping adds to each byte of a string.
var jsonEscapeCost = func() (cost [256]uint8) {
	for c := range ' ' {
		cost[c] = uint8(len(`\u0000`) - 1)
	}
	for _, c := range "\"\\\b\f\n\r\t" {
		cost[c] = uint8(len(`\n`) - 1)
	}
	return cost
}()
