package push_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/push"
)

// fullSend is what a handler decodes; bareSend ignores all but the audience.
type (
	fullSend struct {
		bareSend
		Contents map[string]string `json:"contents"`
		Data     map[string]any    `json:"data"`
	}
	bareSend struct {
		Segments []string `json:"included_segments"`
		Tag      any      `json:"tag"`
	}
)

// fill repeats unit between head and tail, to about size bytes in all.
func fill(head, unit, tail string, size int) []byte {
	return []byte(head + strings.Repeat(unit, (size-len(head)-len(tail))/len(unit)) + tail)
}

func BenchmarkRead(b *testing.B) {
	for _, shape := range []struct{ name, head, unit, tail string }{
		{"strings", `{"contents":{"en":"`, `Your order is on its way. `, `"}}`},
		{"escapes", `{"contents":{"ja":"`, `\u6ce8\u6587`, `"}}`},
		{"tokens", `{"data":{"a":[`, `1,true,{"b":null},"c",`, `0]}}`},
		{"segments", `{"included_segments":["Active Users","VIP"],"contents":{"en":"`, `Sale! `, `"}}`},
		{"tag", `{"tag":{"key":"plan","value":"pro"},"contents":{"en":"`, `Sale! `, `"}}`},
	} {
		for _, size := range []struct {
			name  string
			bytes int
		}{{"200B", 200}, {"50KB", 50_000}, {"1MiB", 1 << 20}} {
			body := fill(shape.head, shape.unit, shape.tail, size.bytes)
			name := shape.name + "/" + size.name
			measure(b, name+"/Read", body, readBody)
			measure(b, name+"/UnmarshalFull", body, func(body []byte) { _ = json.Unmarshal(body, new(fullSend)) })
			measure(b, name+"/UnmarshalBare", body, func(body []byte) { _ = json.Unmarshal(body, new(bareSend)) })
		}
	}
}

func BenchmarkReadExtremes(b *testing.B) {
	const size = 1 << 20
	measure(b, "too deep", fill(`{"a":`, `[`, ``, size), readBody)
	measure(b, "too many", []byte(`{"included_segments":[`+series(`"%d"`, 128_000)+`]}`), readBody)
	measure(b, "repeated segment", fill(`{"included_segments":[`, `"a",`, `"a"]}`, size), readBody)
	measure(b, "repeated tag", fill(`{`, `"tag":{"a":1},`, `"a":1}`, size), readBody)
	measure(b, "escaped keys", fill(`{`, `"\u0074":1,`, `"a":1}`, size), readBody)
	measure(b, "wide tag", []byte(`{"tag":{`+series(`"%d":1`, 100_000)+`}}`), readBody)
	measure(b, "deep tag", []byte(`{"tag":`+nest(`{"a":`, string(fill(`"`, "x", `"`, size-60_000)), `}`, 9_999)+`}`), readBody)
}

func readBody(body []byte) { _, _, _ = push.ReadAudience(body) }

func measure(b *testing.B, name string, body []byte, work func([]byte)) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			work(body)
		}
	})
}
