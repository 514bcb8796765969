package push_test

import (
	"bytes"
	"encoding/json"
	"slices"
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
		f.Add([]byte(`{"tag":{"a":` + value + `}}`))
	}
	f.Add([]byte(`{"tag":[` + series(`"%d"`, 100) + `]}`))
	f.Fuzz(agreesWithEncodingJSON)
}

// agreesWithEncodingJSON holds Read to what a json.Decoder finds in body.
func agreesWithEncodingJSON(t *testing.T, body []byte) {
	t.Helper()
	var send struct {
		Segments occurrences `json:"included_segments"`
		Tags     occurrences `json:"tag"`
	}
	_ = decode(body, &send) // A body that it rejects leaves send empty.

	segments, tags, err := push.ReadAudience(body)
	if err != nil {
		require.ErrorIs(t, err, push.ErrTooMany)
		require.Greater(t, max(send.Segments.most(), send.Tags.most()), push.MaxSegments)
		return
	}
	send.Segments.check(t, segments)
	send.Tags.check(t, tags)

	var merging struct{ Tag map[string]any }
	if decode(body, &merging) == nil && len(merging.Tag) > 0 && !send.Tags.ambiguous() {
		require.Contains(t, tags, respelled(t, merging.Tag))
	}
}

func decode[T any](text []byte, into *T) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	return d.Decode(into)
}

// respelled returns the name of a value as encoding/json writes it.
func respelled(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal([]any{value})
	require.NoError(t, err)
	return tag(t, string(text))
}

// occurrences records every value that encoding/json offers to a field.
type occurrences struct {
	strings names
	others  []any    // neither strings nor empty
	objects int      // how many occurrences were objects
	texts   [][]byte // each occurrence as it was written
}

func (o *occurrences) UnmarshalJSON(text []byte) error {
	o.texts = append(o.texts, bytes.Clone(text))
	if text[0] == '{' {
		o.objects++
	}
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
			o.others = append(o.others, item)
		}
	}
	return err
}

// most returns how many names the field can have, merged objects included.
func (o *occurrences) most() int {
	return len(push.Distinct(o.strings)) + len(o.others) + min(max(o.objects-1, 0), 2)
}

// ambiguous reports whether a key may be repeated, in any letter case. A map
// and a struct then disagree, and decoded values cannot serve as the oracle.
func (o *occurrences) ambiguous() bool {
	var keys names
	for _, text := range o.texts {
		d := json.NewDecoder(bytes.NewReader(text))
		d.UseNumber()
		for token, err := d.Token(); err == nil; token, err = d.Token() {
			if key, ok := token.(string); ok && bytes.HasPrefix(bytes.TrimSpace(text[d.InputOffset():]), []byte(":")) {
				keys = append(keys, key)
			}
		}
	}
	return len(push.Distinct(keys)) < len(keys)
}

func (o *occurrences) check(t *testing.T, got names) {
	t.Helper()
	require.Equal(t, push.Distinct(got), got)
	require.LessOrEqual(t, len(got), min(o.most(), push.MaxSegments))
	require.Equal(t, len(o.others) > 0 || len(push.Distinct(o.strings)) > 0, len(got) > 0)
	for _, name := range push.Distinct(o.strings) {
		require.Contains(t, got, name)
	}
	if !o.ambiguous() {
		for _, value := range o.others {
			require.Contains(t, got, respelled(t, value))
		}
	}
}
