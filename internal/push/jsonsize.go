package push

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"unicode/utf8"
)

// A jsonObjectSize adds up the size of a compact JSON object.
type jsonObjectSize struct{ members, bytes int }

func (o *jsonObjectSize) add(key string, valueSize int) {
	o.members++
	o.bytes += jsonStringSize(key) + len(":") + valueSize
}

func (o *jsonObjectSize) total() int { return o.bytes + jsonPunctuation(o.members) }

// jsonPunctuation returns the size of the brackets and commas for some items.
func jsonPunctuation(items int) int { return 2 + max(items-1, 0) }

// jsonSize returns the size of value as compact JSON.
func jsonSize(value any, depth int) (int, error) {
	if depth > maxDepth { // decoded JSON is never this deep, but a Go value can be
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
