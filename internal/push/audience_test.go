package push_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/push"
)

type names = []string

func read(t *testing.T, body string) (segments, tags names) {
	t.Helper()
	segments, tags, err := push.ReadAudience([]byte(body))
	require.NoError(t, err)
	return segments, tags
}

// tag returns the one name that a JSON value has as a tag.
func tag(t *testing.T, value string) string {
	t.Helper()
	_, tags := read(t, `{"tag":`+value+`}`)
	require.Len(t, tags, 1)
	return tags[0]
}

// series formats each number below n, with commas between.
func series(format string, n int) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func nest(opener, inside, closer string, depth int) string {
	return strings.Repeat(opener, depth) + inside + strings.Repeat(closer, depth)
}

var naming = []struct {
	name, body     string
	segments, tags names
}{
	{"a list", `{"included_segments":["VIP"," all ","All"]}`, names{"all", "vip"}, nil},
	{"both fields", `{"tag":"a","included_segments":["a"]}`, names{"a"}, names{"a"}},
	{"upper case", `{"INCLUDED_SEGMENTS": ["All"], "Tag": "x"}`, names{"all"}, names{"x"}},
	{"a long s", `{"included_ſegmentſ":["a"]}`, names{"a"}, nil},
	{"escaped keys", `{"included_\u017Fegments":["a"],"\u0074\u0041\u0067":"b"}`, names{"a"}, names{"b"}},
	{"escaped names", `{"tag":["\u0041\/\"\\\b\f\n\r\tz","\ud83d\ude00"]}`, nil, names{"a/\"\\\b\f\n\r\tz", "😀"}},
	{"lone surrogates", `{"tag":"\ud83d\u0041\ude00\ud83d"}`, nil, names{"\ufffda\ufffd\ufffd"}},
	{"invalid UTF-8", "{\"tag\":\"a\xff\xe2\x82\"}", nil, names{"a\ufffd\ufffd\ufffd"}},
	{"repeated fields", `{"included_segments":["a"],"included_segments":["b"],"included_segments":null}`, names{"a", "b"}, nil},
	{"text after the object", `{"tag":"a"} and {"tag":"b"`, nil, names{"a"}},
	{"white space", " \r\n\t{ \"tag\" :\r\n[ \"a\" , \"b\" ] }", nil, names{"a", "b"}},
	{"a lone string", `{"included_segments":"All"}`, names{"all"}, nil},
	{"other types", `{"included_segments":[7,7.0,null,"a",true,[1,"B"]]}`, names{"7", `[1,"b"]`, "a", "true"}, nil},
	{"an object", `{"tag":{"value":"Pro","key":"plan"}}`, nil, names{`{"key":"plan","value":"pro"}`}},
	{"merged objects", `{"tag":{"a":1},"tag":{"b":2}}`, nil, names{`{"a":1,"b":2}`, `{"a":1}`, `{"b":2}`}},
	{
		"objects merged around a null", `{"tag":{"a":1},"tag":null,"tag":{"b":2},"tag":{"c":3}}`,
		nil, names{`{"a":1,"b":2,"c":3}`, `{"a":1}`, `{"b":2,"c":3}`, `{"b":2}`, `{"c":3}`},
	},
	{"after every kind of value", `{"a":[-0.5e+3,1E-2,true,false,null,{},[],{"b":"}"}],"tag":"x"}`, nil, names{"x"}},
}

func TestABodyNamesWhatAHandlerCouldTake(t *testing.T) {
	for _, c := range naming {
		t.Run(c.name, func(t *testing.T) {
			segments, tags := read(t, c.body)
			assert.Equal(t, c.segments, segments)
			assert.Equal(t, c.tags, tags)
		})
	}
}

var nameless = []string{
	``, `null`, `"tag"`, `tag=a`, `{}`, `[{"tag":"a"}]`, `{}{"tag":"a"}`, "\ufeff" + `{"tag":"a"}`,
	`{"included_segments":[],"tag":""}`, `{"included_segments":null,"tag":{ }}`,
	`{"included_segments":[""," ","\t",null,[],{}]}`,
	`{"data":{"tag":"a"},"text":"\"tag\":\"a\""}`,
	`{"tags":"a"," tag":"a","\u0074":"a","includedsegments":["a"],"ıncluded_segments":["a"]}`,
}

func TestABodyThatNamesNothingCostsNoAllocation(t *testing.T) {
	for _, body := range nameless {
		segments, tags := read(t, body)
		assert.Empty(t, segments, body)
		assert.Empty(t, tags, body)
		text := []byte(body)
		assert.Zero(t, testing.AllocsPerRun(10, func() { _, _, _ = push.ReadAudience(text) }), body)
	}
}

var invalidValues = []string{
	``, `01`, `-`, `1.`, `.5`, `1e`, `1e+-1`, `+1`, `tru`, `nul`, `False`, `'a'`, `"a`, "\"\n\"", `"\x"`, `"\u12g4"`,
	`[1,]`, `[,]`, `[1 2]`, `[}`, `{]`, `{"a"}`, `{"a":}`, `{a:1}`, `{"a":1,}`, `1,`, "\f1", "\x00",
}

func TestASyntaxErrorAnywhereNamesNothing(t *testing.T) {
	for _, value := range invalidValues {
		for _, key := range []string{"other", "tag", "included_segments"} {
			segments, tags := read(t, `{"tag":"a","`+key+`":`+value+`}`)
			assert.Empty(t, slices.Concat(segments, tags), "%s: %s", key, value)
		}
	}
}

func TestABodyThatIsBrokenOffNamesNothing(t *testing.T) {
	const body = `{"included_segments":["a\u00e9"],"tag":{"a":[1.5e3,true]}}`
	for end := range len(body) {
		segments, tags := read(t, body[:end])
		assert.Empty(t, slices.Concat(segments, tags), body[:end])
	}
}

func TestNestingEndsWhereEncodingJSONEndsIt(t *testing.T) {
	for _, key := range []string{"other", "tag"} {
		for _, depth := range []int{9_999, 10_000} {
			agreesWithEncodingJSON(t, []byte(`{"tag":"a","`+key+`":`+nest("[", "1", "]", depth)+`}`))
			_, tags := read(t, `{"tag":"a","`+key+`":`+nest(`{"a":`, "1", "}", depth)+`}`)
			assert.Equal(t, depth < 10_000, len(tags) > 0)
		}
	}
}

func TestSpellingsOfOneTagObjectAgree(t *testing.T) {
	for _, pair := range [][2]string{
		{`{"a":1,"b":{"c":2,"d":[{"e":3,"f":4}]}}`, `{ "b": {"d":[{"f":4, "e":3}], "c":2}, "a": 1 }`},
		{`{"key":"plan"}`, `{" KEY":"\u0050lan\n"}`},
		{`{"n":100}`, `{"n":1.00E2}`},
		{`{"key":"b"}`, `{"key":"a","KEY":"b"}`},
		{`{"key":"a"}`, `{"key":"a","key":null}`},
		{`{"a":1,` + series(`"%d":0`, 500) + `}`, `{` + series(`"%d":0.0`, 500) + `,"A":1}`},
	} {
		assert.Equal(t, tag(t, pair[0]), tag(t, pair[1]))
	}
}

func TestDifferentTagObjectsStayApart(t *testing.T) {
	for _, pair := range [][2]string{
		{`{"a":"b","c":"d"}`, `{"a":"b\",\"c\":\"d"}`},
		{`{"a":1}`, `{"a":"1"}`},
		{`{"a":null}`, `{"b":null}`},
		{`{"a":[1,2]}`, `{"a":[12]}`},
		{`{"id":9007199254740992}`, `{"id":9007199254740993}`},
		{nest(`{"a":`, "1", "}", 500), nest(`{"a":`, "2", "}", 500)},
	} {
		assert.NotEqual(t, tag(t, pair[0]), tag(t, pair[1]))
	}
}

func TestALargeTagIsNotCopiedAtEachLevel(t *testing.T) {
	value := nest(`{"a":[`, `"`+strings.Repeat("x", 1<<20)+`"`, "]}", 4_000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	tag(t, value)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
}

func TestAHundredDistinctNamesIsTheMost(t *testing.T) {
	segments, tags := read(t, `{"included_segments":[`+series(`"s%d"`, 100)+`,`+series(`"S%d "`, 100)+`],`+series(`"tag":"%d"`, 100)+`}`)
	assert.Len(t, segments, 100)
	assert.Len(t, tags, 100)

	for _, members := range []string{
		`"included_segments":[` + series(`"%d"`, 101) + `]`,
		series(`"included_segments":["%d"]`, 101),
		series(`"tag":{"a":%d}`, 101),
	} {
		_, _, err := push.ReadAudience([]byte(`{` + members + `}`))
		require.ErrorIs(t, err, push.ErrTooMany)
		_, _, err = push.ReadAudience([]byte(`{` + members))
		require.NoError(t, err, "a broken body names nothing")
	}
}

func TestNamesPastTheLimitAreNotKept(t *testing.T) {
	body := []byte(`{"included_segments":[` + series(`"s%d"`, 50_000) + `]}`)
	assert.Less(t, testing.AllocsPerRun(1, func() { _, _, _ = push.ReadAudience(body) }), 200.0)
}

func TestDistinctFoldsTrimsSortsAndLeavesItsInput(t *testing.T) {
	input := names{"VIP", "\u00a0vip\r\n", "", " ", "ΟΔΟΣ", "οδος", "\u212a", "k", "a b", "\xff"}
	before := slices.Clone(input)
	assert.Equal(t, names{"a b", "k", "vip", "οδοσ", "\ufffd"}, push.Distinct(input))
	assert.Equal(t, before, input)
	assert.Empty(t, push.Distinct(nil))
}

func TestEveryCaseOfEveryLetterIsOneName(t *testing.T) {
	for r := range unicode.MaxRune + 1 {
		other, lower, upper := unicode.SimpleFold(r), unicode.ToLower(r), unicode.ToUpper(r)
		if other == r && lower == r && upper == r {
			continue
		}
		got := push.Distinct(names{string(r), string(other), string(lower), string(upper)})
		require.Len(t, got, 1, "%U", r)
		require.Equal(t, got, push.Distinct(got), "%U", r)
	}
}
