package ratelimit_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

const (
	sizeThrottleMessage = "throttle_rate_per_minute is a whole number from 1 to 100000."
	sizePayloadMessage  = "This notification is larger than 4KB."
)

func decodeNotification(tb testing.TB, body string) *ratelimit.Notification {
	tb.Helper()
	var n ratelimit.Notification
	require.NoError(tb, json.Unmarshal([]byte(body), &n))
	return &n
}

func inEnglish(text string) map[string]string { return map[string]string{"en": text} }

func sizePasses(t *testing.T, n *ratelimit.Notification) {
	t.Helper()
	require.NoError(t, ratelimit.DefaultSizeLimits().Apply(n))
}

func sizeRefused(t *testing.T, n *ratelimit.Notification, field, message string) {
	t.Helper()
	sizeRefusedBy(t, ratelimit.DefaultSizeLimits(), n, field, message)
}

func sizeRefusedBy(t *testing.T, limits ratelimit.SizeLimits, n *ratelimit.Notification, field, message string) {
	t.Helper()
	want := &ratelimit.RequestError{Status: http.StatusUnprocessableEntity, Field: field, Message: message}
	require.Equal(t, want, limits.Apply(n))
}

func TestEachSizeLimitPassesAtItsNumberAndRefusesOneMore(t *testing.T) {
	type notification = ratelimit.Notification
	changed := ratelimit.DefaultSizeLimits()
	changed.IDs, changed.Devices, changed.Throttle, changed.Buttons = 2, 999, 4, 3
	changed.Message, changed.Title, changed.URL, changed.Payload = 5, 6, 7, 1_500

	for _, c := range []struct {
		field                   string
		sized                   func(size int) *notification
		limit, changedLimit     int
		message, changedMessage string
	}{
		{
			"include_subscription_ids",
			func(size int) *notification { return &notification{IncludeSubscriptionIDs: make([]string, size)} },
			500, 2, "include_subscription_ids holds at most 500 ids.", "include_subscription_ids holds at most 2 ids.",
		},
		{
			"include_external_ids",
			func(size int) *notification {
				return &notification{IncludeExternalIDs: make([]string, size), IncludeSubscriptionIDs: make([]string, 2)}
			},
			500, 2, "include_external_ids holds at most 500 ids.", "include_external_ids holds at most 2 ids.",
		},
		{
			"devices",
			func(size int) *notification { return &notification{Devices: size} },
			1_000_000, 999,
			"This send reaches 1,000,001 devices. One send reaches at most 1,000,000.",
			"This send reaches 1,000 devices. One send reaches at most 999.",
		},
		{
			"throttle_rate_per_minute",
			func(size int) *notification { return &notification{Throttle: ratelimit.Throttle(size)} },
			100_000, 4, sizeThrottleMessage, "throttle_rate_per_minute is a whole number from 1 to 4.",
		},
		{
			"contents",
			func(size int) *notification { return &notification{Contents: inEnglish(strings.Repeat("é", size))} },
			2_000, 5,
			`contents is at most 2000 characters in each language. "en" has 2001.`,
			`contents is at most 5 characters in each language. "en" has 6.`,
		},
		{
			"headings",
			func(size int) *notification { return &notification{Headings: inEnglish(strings.Repeat("😀", size))} },
			120, 6,
			`headings is at most 120 characters in each language. "en" has 121.`,
			`headings is at most 6 characters in each language. "en" has 7.`,
		},
		{
			"url",
			func(size int) *notification { return &notification{URL: strings.Repeat("é", size)} },
			500, 7, "url is at most 500 characters.", "url is at most 7 characters.",
		},
		{
			"buttons",
			func(size int) *notification { return &notification{Buttons: make([]any, size)} },
			1, 3, "Send one button.", "Send at most 3 buttons.",
		},
		{
			"payload",
			func(size int) *notification {
				return &notification{Buttons: []any{strings.Repeat("x", size-len(`{"buttons":[""]}`))}}
			},
			4_096, 1_500, sizePayloadMessage, "This notification is larger than 1,500 bytes.",
		},
	} {
		t.Run(c.field, func(t *testing.T) {
			sizePasses(t, c.sized(c.limit))
			sizeRefused(t, c.sized(c.limit+1), c.field, c.message)
			require.NoError(t, changed.Apply(c.sized(c.changedLimit)))
			sizeRefusedBy(t, changed, c.sized(c.changedLimit+1), c.field, c.changedMessage)
		})
	}
}

func TestAWholeSendDecodesAndEncodesAgain(t *testing.T) {
	const body = `{"included_segments":["All"],"tag":{"key":"plan"},"include_subscription_ids":["s"],` +
		`"include_external_ids":["e"],"throttle_rate_per_minute":60,"contents":{"en":"c"},"headings":{"en":"h"},` +
		`"url":"u","buttons":[{"id":9007199254740993}],"data":{"a":1.50,"b":[12345678901234567890123,null],"c":1e999},"app":"a"}`
	var send struct {
		ratelimit.Notification
		App string `json:"app"`
	}
	require.NoError(t, json.Unmarshal([]byte(body), &send))
	sizePasses(t, &send.Notification)
	again, err := json.Marshal(send)
	require.NoError(t, err)
	assert.Equal(t, body, string(again)) //nolint:testifylint // JSONEq would round the numbers.
}

func TestAClientCannotSetTheDeviceCount(t *testing.T) {
	n := ratelimit.Notification{Devices: 1_200_000}
	require.NoError(t, json.Unmarshal([]byte(`{"devices":1,"Devices":1,"-":1}`), &n))
	sizeRefused(t, &n, "devices", "This send reaches 1,200,000 devices. One send reaches at most 1,000,000.")
}

func TestAThrottleIsAWholeNumberInAnySpelling(t *testing.T) {
	for text, want := range map[string]int{"null": 0, "1": 1, "60": 60, "60.0": 60, "6e1": 60, "600E-1": 60, "0.1e6": 100_000} {
		n := decodeNotification(t, `{"throttle_rate_per_minute": `+text+` }`)
		sizePasses(t, n)
		assert.Equal(t, want, int(n.Throttle), text)
	}
}

func TestAnyOtherThrottleGetsTheThrottleMessage(t *testing.T) {
	for _, text := range []string{
		`1.5`, `0`, `0.0`, `-0`, `-1`, `"60"`, `""`, `1e9`, `100001`, `true`, `false`, `[60]`, `{}`, `60.0000000000000000001`,
		`1e999999999`, `1e-999999999`, `1e99999999999999999999`, `4294967356`, `18446744073709551676`,
	} {
		t.Run(text, func(t *testing.T) {
			n := decodeNotification(t, `{"throttle_rate_per_minute":`+text+`}`)
			sizeRefused(t, n, "throttle_rate_per_minute", sizeThrottleMessage)
		})
	}
}

func TestDataIsCutAtWholeCharactersAndTheOriginalMapIsKept(t *testing.T) {
	key, text := strings.Repeat("あ", 41), strings.Repeat("x", 1_999)+"😀😀"
	original := map[string]any{key: 7, "text": text}
	n := ratelimit.Notification{Data: original}
	want := ratelimit.NotificationData{strings.Repeat("あ", 40): 7, "text": strings.Repeat("x", 1_999) + "😀"}
	for range 2 {
		sizePasses(t, &n)
		assert.Equal(t, want, n.Data)
	}
	assert.Equal(t, map[string]any{key: 7, "text": text}, original)
}

func TestDataValuesThatAreNotStringsAreNotCut(t *testing.T) {
	limits := ratelimit.DefaultSizeLimits()
	limits.DataKey, limits.DataValue = 1, 2
	n := decodeNotification(t, `{"data":{"number":123456,"object":{"long":"long"},"string":"long"}}`)
	require.NoError(t, limits.Apply(n))
	assert.Equal(t, ratelimit.NotificationData{"n": json.Number("123456"), "o": map[string]any{"long": "long"}, "s": "lo"}, n.Data)
}

func TestKeysThatCuttingMakesEqualAreNamed(t *testing.T) {
	a, b := strings.Repeat("a", 40), strings.Repeat("b", 40)
	n := ratelimit.Notification{Data: map[string]any{a: 1, a + "1": 1, a + "2": 1, b + "1": 1, b + "2": 1}}
	for range 50 {
		sizeRefused(t, &n, "data", fmt.Sprintf("data keys %q and %q are the same when cut to 40 characters.", a, a+"1"))
	}
}

func TestASizeMessageNamesTheFirstLanguageAndStaysShort(t *testing.T) {
	long := strings.Repeat("x", 121)
	n := ratelimit.Notification{Headings: map[string]string{"a": "fits", "fr": long, "nl": long, "d\n" + long + long: long}}
	for range 50 {
		sizeRefused(t, &n, "headings",
			`headings is at most 120 characters in each language. "d\n`+strings.Repeat("x", 198)+`…" has 121.`)
	}
}

func TestTheFieldAtFaultIsNamedBeforeThePayload(t *testing.T) {
	sizeRefused(t, &ratelimit.Notification{URL: strings.Repeat("x", 5_000)}, "url", "url is at most 500 characters.")
}

func TestARefusedNotificationIsUnchanged(t *testing.T) {
	long := strings.Repeat("あ", 2_001)
	n := ratelimit.Notification{Data: map[string]any{long: long}}
	sizeRefused(t, &n, "payload", sizePayloadMessage)
	assert.Equal(t, ratelimit.Notification{Data: map[string]any{long: long}}, n)
}

func TestASizeLimitOfZeroAllowsNone(t *testing.T) {
	limits := ratelimit.DefaultSizeLimits()
	limits.Buttons = 0
	require.NoError(t, limits.Apply(&ratelimit.Notification{}))
	sizeRefusedBy(t, limits, &ratelimit.Notification{Buttons: []any{"OK"}}, "buttons", "Send no buttons.")
}

func TestMaxIntLiftsASizeLimit(t *testing.T) {
	limits := ratelimit.DefaultSizeLimits()
	limits.Message, limits.Payload = math.MaxInt, math.MaxInt
	require.NoError(t, limits.Apply(&ratelimit.Notification{Contents: inEnglish(strings.Repeat("x", 100_000))}))
}

func TestASizeLimitOutOfRangeIsTheServersFault(t *testing.T) {
	for name, value := range map[string]int64{
		"IDs": -1, "Devices": -1, "Message": -1, "Title": -1, "URL": -1, "Buttons": -1,
		"Throttle": 0, "DataKey": 0, "DataValue": 0, "Payload": 0,
	} {
		limits := ratelimit.DefaultSizeLimits()
		reflect.ValueOf(&limits).Elem().FieldByName(name).SetInt(value)
		err := limits.Apply(&ratelimit.Notification{})
		require.ErrorContains(t, err, fmt.Sprintf("SizeLimits.%s is %d", name, value))
		assert.NotErrorAs(t, err, new(*ratelimit.RequestError))
	}
}

func TestAnAppsOwnPayloadIsMeasuredInsteadAfterTheCut(t *testing.T) {
	limits := ratelimit.DefaultSizeLimits()
	limits.MeasurePayload = func(n ratelimit.Notification) (int, error) { return len(n.Data["a"].(string)), nil }
	n := ratelimit.Notification{Contents: inEnglish(strings.Repeat("あ", 2_000)), Data: map[string]any{"a": strings.Repeat("x", 5_000)}}

	limits.Payload = 1_024
	sizeRefusedBy(t, limits, &n, "payload", "This notification is larger than 1KB.")
	limits.Payload = 2_000
	require.NoError(t, limits.Apply(&n))

	failure := errors.New("no template")
	limits.MeasurePayload = func(ratelimit.Notification) (int, error) { return 0, failure }
	require.ErrorIs(t, limits.Apply(&n), failure)
}

func BenchmarkSizeLimits(b *testing.B) {
	members := func(format string, n int) string {
		list := make([]string, n)
		for i := range list {
			list[i] = fmt.Sprintf(format, i)
		}
		return "{" + strings.Join(list, ",") + "}"
	}
	pad := strings.Repeat("k", 40)
	for _, c := range []struct{ name, body string }{
		{"small", `{"headings":{"en":"Shipped"},"contents":{"en":"Your order is on its way."},"url":"https://example.com/o/7","data":{"order":7}}`},
		{"40 languages", `{"contents":` + members(`"l%d":"`+strings.Repeat("é", 2_000)+`"`, 40) + `}`},
		{"5000 languages", `{"contents":` + members(`"l%d":"x"`, 5_000) + `,"data":` + members(`"%d":1`, 400) + `}`},
		{"50000 languages", `{"contents":` + members(`"l%d":"x"`, 50_000) + `,"data":` + members(`"%d":1`, 40_000) + `}`},
		{"1MiB value", `{"data":{"a":"` + strings.Repeat("x", 1<<20) + `"}}`},
		{"20000 long keys", `{"data":` + members(`"%d`+pad+`":1`, 20_000) + `}`},
		{"20000 equal keys", `{"data":` + members(`"`+pad+`%d":1`, 20_000) + `}`},
	} {
		b.Run(c.name+"/Apply", func(b *testing.B) {
			limits, original := ratelimit.DefaultSizeLimits(), decodeNotification(b, c.body)
			b.ReportAllocs()
			for b.Loop() {
				n := *original
				_ = limits.Apply(&n)
			}
		})
		b.Run(c.name+"/Unmarshal", func(b *testing.B) {
			body := []byte(c.body)
			for b.Loop() {
				_ = json.Unmarshal(body, new(ratelimit.Notification))
			}
		})
	}
}
