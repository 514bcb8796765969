package ratelimit_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// payloadMeasures checks that n passes a payload limit of size, and no lower one.
func payloadMeasures(t *testing.T, n *ratelimit.Notification, size int) {
	t.Helper()
	limits := ratelimit.DefaultSizeLimits()
	limits.Payload = size
	require.NoError(t, limits.Apply(n))
	limits.Payload--
	require.ErrorContains(t, limits.Apply(n), "This notification is larger than")
}

var payloadCases = []struct{ name, body, payload string }{
	{"nothing", `{"headings":{"en":""},"url":"","buttons":[],"data":{},"included_segments":["All"]}`, `{}`},
	{
		"every part", `{"headings":{"en":"T"},"contents":{"en":"B"},"url":"u","buttons":[ {"id": 1} ],"data":{"a":[true,false,null,{},[]],"b":""}}`,
		`{"aps":{"alert":{"title":"T","body":"B"}},"url":"u","buttons":[{"id":1}],"data":{"a":[true,false,null,{},[]],"b":""}}`,
	},
	{"a title alone", `{"headings":{"de":"T"}}`, `{"aps":{"alert":{"title":"T"}}}`},
	{"required escapes", `{"url":"\"\\\b\f\n\r\t\u0001"}`, `{"url":"\"\\\b\f\n\r\t\u0001"}`},
	{"other escapes", `{"data":{"\u00e9":["\u003c\/\ud83d\ude00\u2028\u2029\\u2028"]}}`, "{\"data\":{\"é\":[\"</😀\u2028\u2029\\\\u2028\"]}}"},
	{
		"one language at a time", `{"headings":{"en":"long title","de":"T"},"contents":{"en":"B","de":"the longest body"}}`,
		`{"aps":{"alert":{"title":"T","body":"the longest body"}}}`,
	},
	{
		"the English title", `{"headings":{"en":"title","de":""},"contents":{"en":"B","de":"body"}}`,
		`{"aps":{"alert":{"title":"title","body":"body"}}}`,
	},
	{
		"the English message", `{"headings":{"en":"T","de":"title"},"contents":{" EN":"body"}}`,
		`{"aps":{"alert":{"title":"title","body":"body"}}}`,
	},
	{
		"languages in any case", `{"headings":{"pt-BR":"title"},"contents":{"pt-br":"B","PT-BR":"body"}}`,
		`{"aps":{"alert":{"title":"title","body":"body"}}}`,
	},
}

func TestThePayloadIsMeasuredToTheByte(t *testing.T) {
	for _, c := range payloadCases {
		t.Run(c.name, func(t *testing.T) { payloadMeasures(t, decodeNotification(t, c.body), len(c.payload)) })
	}
}

func TestGoValuesInThePayloadAreMeasuredAsTheirJSON(t *testing.T) {
	type button struct {
		Text string `json:"text"`
	}
	n := ratelimit.Notification{
		URL:     "\xff",
		Buttons: []any{button{"<&>"}},
		Data:    map[string]any{"a": []any{int64(math.MaxInt64), 1.5, []any(nil), map[string]any(nil), json.RawMessage(`[ "\u00e9" ]`)}},
	}
	payloadMeasures(t, &n, len(`{"url":"�","buttons":[{"text":"<&>"}],"data":{"a":[9223372036854775807,1.5,null,null,["é"]]}}`))
}

func TestAMessageWithinItsCharactersCanBeOver4KB(t *testing.T) {
	sizeRefused(t, &ratelimit.Notification{Contents: inEnglish(strings.Repeat("あ", 2_000))}, "payload", sizePayloadMessage)
}

func TestAmpersandsInThePayloadAreOneByteEach(t *testing.T) {
	sizePasses(t, &ratelimit.Notification{Contents: inEnglish(strings.Repeat("&", 2_000))})
}

func TestThePayloadIsMeasuredAfterDataIsCut(t *testing.T) {
	payloadMeasures(t, &ratelimit.Notification{Data: map[string]any{"a": strings.Repeat("x", 9_000)}}, len(`{"data":{"a":""}}`)+2_000)
}

func TestTheDeepestDataThatDecodesIsTheClientsFault(t *testing.T) {
	n := decodeNotification(t, `{"data":{"a":`+strings.Repeat("[", 9_998)+"1"+strings.Repeat("]", 9_998)+`}}`)
	sizeRefused(t, n, "payload", sizePayloadMessage)
}

func TestAGoValueThatIsNotJSONIsTheServersFault(t *testing.T) {
	cycle := map[string]any{}
	cycle["self"] = cycle
	for _, n := range []ratelimit.Notification{
		{Data: cycle},
		{Data: map[string]any{"a": math.NaN()}},
		{Buttons: []any{func() {}}},
	} {
		err := ratelimit.DefaultSizeLimits().Apply(&n)
		require.ErrorContains(t, err, "measuring the payload")
		assert.NotErrorAs(t, err, new(*ratelimit.RequestError))
	}
}

func FuzzSizeLimits(f *testing.F) {
	for _, c := range payloadCases {
		f.Add(c.body)
	}
	f.Add(`{"throttle_rate_per_minute":6.0e1,"data":{"long":"long text","éééé":1e400}}`)
	f.Add(`{"data":{"key1":1,"key2":2}}`)
	limits := ratelimit.DefaultSizeLimits()
	limits.DataKey, limits.DataValue = 3, 5

	f.Fuzz(func(t *testing.T, body string) {
		var n ratelimit.Notification
		if json.Unmarshal([]byte(body), &n) != nil {
			return
		}
		before := decodeNotification(t, body)
		if err := limits.Apply(&n); err != nil {
			require.ErrorAs(t, err, new(*ratelimit.RequestError))
			require.Equal(t, before, &n)
			require.Equal(t, err, limits.Apply(&n))
			return
		}
		head := func(s string, chars int) string { return string([]rune(s)[:min(chars, utf8.RuneCountInString(s))]) }
		require.Len(t, n.Data, len(before.Data))
		for key, value := range before.Data {
			if text, ok := value.(string); ok {
				value = head(text, limits.DataValue)
			}
			require.Equal(t, value, n.Data[head(key, limits.DataKey)])
		}
		if size, ok := largestBuiltPayload(t, n); ok {
			payloadMeasures(t, &n, size)
		}
	})
}

// largestBuiltPayload builds the payload in each language with encoding/json.
// It gives up on language codes that are not trimmed and in lower case.
func largestBuiltPayload(t *testing.T, n ratelimit.Notification) (largest int, ok bool) {
	t.Helper()
	for _, language := range slices.AppendSeq(slices.AppendSeq([]string{"en"}, maps.Keys(n.Contents)), maps.Keys(n.Headings)) {
		if language != strings.ToLower(strings.TrimSpace(language)) {
			return 0, false
		}
		var payload struct {
			APS struct {
				Alert struct {
					Title string `json:"title,omitempty"`
					Body  string `json:"body,omitempty"`
				} `json:"alert"`
			} `json:"aps,omitzero"`
			URL     string         `json:"url,omitempty"`
			Buttons []any          `json:"buttons,omitempty"`
			Data    map[string]any `json:"data,omitempty"`
		}
		payload.APS.Alert.Title = cmp.Or(n.Headings[language], n.Headings["en"])
		payload.APS.Alert.Body = cmp.Or(n.Contents[language], n.Contents["en"])
		payload.URL, payload.Buttons, payload.Data = n.URL, n.Buttons, n.Data

		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		require.NoError(t, encoder.Encode(payload))
		unescape := strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029", "\n", "")
		largest = max(largest, len(unescape.Replace(text.String())))
	}
	return largest, true
}
