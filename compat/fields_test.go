package compat

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dunglas/httpsfv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// An item is a member of a structured list, as an independent parser reads it.
type item struct {
	value  any
	params params
}

type params map[string]any

// parseList parses a field of RFC 9651, and checks that it is in canonical form.
func parseList(t *testing.T, h http.Header, name string) []item {
	t.Helper()
	list, err := httpsfv.UnmarshalList(h.Values(name))
	require.NoError(t, err, "%s: %s", name, h.Get(name))
	canonical, err := httpsfv.Marshal(list)
	require.NoError(t, err)
	assert.Equal(t, canonical, h.Get(name))

	var items []item
	for _, member := range list {
		parsed := member.(httpsfv.Item)
		it := item{parsed.Value, params{}}
		for _, key := range parsed.Params.Names() {
			it.params[key], _ = parsed.Params.Get(key)
		}
		items = append(items, it)
	}
	return items
}

func parseInteger(t *testing.T, h http.Header, name string) int64 {
	t.Helper()
	parsed, err := httpsfv.UnmarshalItem(h.Values(name))
	require.NoError(t, err, "%s: %s", name, h.Get(name))
	require.IsType(t, int64(0), parsed.Value, name)
	return parsed.Value.(int64)
}

// drawing returns a call to a server that draws one token from each bucket.
func drawing(t *testing.T, l *ratelimit.Limiter, buckets ...*ratelimit.Bucket) func() answer {
	t.Helper()
	var h http.Handler = http.HandlerFunc(health)
	for _, b := range slices.Backward(buckets) { // stacked, so that the lists are merged too
		h = l.Middleware(b.By(l.ClientIP))(h)
	}
	s := serve(t, h)
	return func() answer { return get(t, s.Client(), s.URL, http.Header{}) }
}

func oddNames() []string {
	names := []string{`"`, `\`, `\"`, `a\`, ` spaced `, `a, b`, `x";q=9;w=9`, `;r=0`, `1`, `?1`, `<&>`, strings.Repeat(`"\`, 32)}
	var printable []byte
	for c := byte(' '); c <= '~'; c++ {
		printable = append(printable, c)
	}
	return append(names, string(printable[:64]), string(printable[64:]))
}

func TestOddBucketNamesSurviveInTheDefaultStyle(t *testing.T) {
	l := stillLimiter()
	var buckets []*ratelimit.Bucket
	var want []item
	for _, name := range oddNames() {
		buckets = append(buckets, l.Bucket(name, ratelimit.PerMinute(7).WithBurst(3)))
		want = append(want, item{int64(7), params{"w": int64(60), "burst": int64(3), "name": name}})
	}
	assert.Equal(t, want, parseList(t, drawing(t, l, buckets...)().header, "RateLimit-Policy"))
}

func TestOddBucketNamesSurviveInTheIETFStyleAndItsProblem(t *testing.T) {
	for _, name := range oddNames() {
		l := stillLimiter(ratelimit.WithHeaders(ratelimit.HeadersIETF))
		call := drawing(t, l, l.Bucket("day", ratelimit.PerDay(1000)), l.Bucket(name, ratelimit.PerMinute(1)))

		admitted, refused := call(), call()
		for _, got := range []answer{admitted, refused} {
			assert.Equal(t, []item{
				{"day", params{"q": int64(1000), "w": int64(86400)}},
				{name, params{"q": int64(1), "w": int64(60)}},
			}, parseList(t, got.header, "RateLimit-Policy"))
			assert.Equal(t, []item{{name, params{"r": int64(0), "t": int64(60)}}}, parseList(t, got.header, "RateLimit"))
		}

		var problem struct {
			Type, Title string
			Status      int
			Violated    []string `json:"violated-policies"`
		}
		require.NoError(t, json.Unmarshal([]byte(refused.body), &problem))
		assert.Equal(t, "application/problem+json", refused.header.Get("Content-Type"))
		assert.Equal(t, "https://iana.org/assignments/http-problem-types#quota-exceeded", problem.Type)
		assert.NotEmpty(t, problem.Title)
		assert.Equal(t, refused.status, problem.Status)
		assert.Equal(t, []string{name}, problem.Violated)
	}
}

func TestExtremeLimitsParseInBothStyles(t *testing.T) {
	const year = 366 * 24 * 60 * 60
	for _, c := range []struct {
		limit                           string
		count, window, burst            int64
		remaining, untilFull, untilMore int64 // after one call
	}{
		{"1000000000000/s", 1e12, 1, 1e12, 1e12 - 1, 1, 1},
		{"999999999999/ms", 999_999_999_999_000, 1, 999_999_999_999, 999_999_999_998, 1, 1},
		{"1/ms", 1000, 1, 1, 0, 1, 1},
		{"3/1500ms", 6, 3, 3, 2, 1, 1},
		{"1/366d burst 99", 1, year, 99, 98, year, year},
		{"1000000000000/366d fixed window", 1e12, year, 1e12, 1e12 - 1, year, year},
		{"0/min", 0, 60, 0, 0, 0, 0},
	} {
		t.Run(c.limit, func(t *testing.T) {
			if c.burst > 1<<31 && strconv.IntSize == 32 {
				t.Skip("the burst does not fit a 32-bit int")
			}
			limit, err := ratelimit.ParseLimit(c.limit)
			require.NoError(t, err)

			l := stillLimiter()
			h := drawing(t, l, l.Bucket("b", limit))().header
			assert.Equal(t, []item{{c.count, params{"w": c.window, "burst": c.burst, "name": "b"}}}, parseList(t, h, "RateLimit-Policy"))
			assert.Equal(t, c.burst, parseInteger(t, h, "RateLimit-Limit"))
			assert.Equal(t, c.remaining, parseInteger(t, h, "RateLimit-Remaining"))
			assert.Equal(t, c.untilFull, parseInteger(t, h, "RateLimit-Reset"))

			l = stillLimiter(ratelimit.WithHeaders(ratelimit.HeadersIETF))
			h = drawing(t, l, l.Bucket("b", limit))().header
			assert.Equal(t, []item{{"b", params{"q": c.count, "w": c.window}}}, parseList(t, h, "RateLimit-Policy"))
			assert.Equal(t, []item{{"b", params{"r": c.remaining, "t": c.untilMore}}}, parseList(t, h, "RateLimit"))
		})
	}
}

func TestTheIETFWindowEndsNoLaterThanRetryAfter(t *testing.T) {
	l := stillLimiter(ratelimit.WithHeaders(ratelimit.HeadersIETF))
	call := drawing(t, l, l.Bucket("b", ratelimit.Per(3, 10*time.Second)))
	for range 3 {
		call()
	}

	h := call().header
	assert.Equal(t, int64(4), parseInteger(t, h, "Retry-After"))
	assert.Equal(t, []item{{"b", params{"r": int64(0), "t": int64(4)}}}, parseList(t, h, "RateLimit"))
}
