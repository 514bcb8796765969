package push_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/push"
)

func FuzzReadAgreesWithEncodingJSON(f *testing.F) {
	for _, c := range naming {
		f.Add([]byte(c.body))
	}
	for _, body := range nameless {
		f.Add([]byte(body))
	}
	for _, value := range invalidValues {
		f.Add([]byte(`{"tag":{"key":` + value + `}}`))
	}
	f.Add([]byte(`{"tag":[` + series(`"%d"`, 100) + `]}`))
	f.Fuzz(agreesWithEncodingJSON)
}

// agreesWithEncodingJSON holds ReadAudience to what a json.Decoder finds in body.
func agreesWithEncodingJSON(t *testing.T, body []byte) {
	t.Helper()
	var send struct {
		Segments occurrences `json:"included_segments"`
		Tags     occurrences `json:"tag"`
	}
	_ = decode(body, &send) // a body that it rejects leaves send empty

	segments, tags, err := push.ReadAudience(body)
	if errors.Is(err, push.ErrTooMany) {
		require.Greater(t, bytes.Count(body, []byte(",")), 19, "ten keys and eleven values are the fewest")
		return
	}
	isObject := bytes.HasPrefix(bytes.TrimSpace(body), []byte("{"))
	require.Equal(t, json.Valid(body) || isObject && decode(body, new(json.RawMessage)) == nil, err == nil)
	send.Segments.check(t, segments)
	send.Tags.check(t, tags)

	// What a handler's struct takes from a tag object is counted, however it was written.
	var typed struct {
		Tag struct{ Key, Name, Value string }
	}
	if err == nil && decode(body, &typed) == nil && strings.TrimSpace(typed.Tag.Value) != "" {
		for _, key := range push.Distinct(names{typed.Tag.Key, typed.Tag.Name}) {
			plain, err := json.Marshal(map[string]string{"key": key, "value": typed.Tag.Value})
			require.NoError(t, err)
			require.Contains(t, tags, tag(t, string(plain)))
		}
	}
}

func decode[T any](text []byte, into *T) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return d.Decode(into)
}

// occurrences records every value that encoding/json offers to a field.
type occurrences struct {
	strings names
	others  int // neither strings nor empty
}

func (o *occurrences) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	var items []any
	err := decode(text, &items)
	for _, item := range items {
		compact, _ := json.Marshal(item)
		if name, ok := item.(string); ok {
			o.strings = append(o.strings, name)
		} else if !slices.Contains(names{"null", "[]", "{}"}, string(compact)) {
			o.others++
		}
	}
	return err
}

func (o *occurrences) check(t *testing.T, got names) {
	t.Helper()
	require.Equal(t, push.Distinct(got), got)
	if o.others == 0 {
		require.Equal(t, fmt.Sprintf("%q", push.Distinct(o.strings)), fmt.Sprintf("%q", got))
		return
	}
	require.NotEmpty(t, got)
	require.Subset(t, got, push.Distinct(o.strings))
}
