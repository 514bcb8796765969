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
	{"other members", `{"tag":{"name":"plan"," key":"x","id":[7],"VALUE":1.0}}`, nil, names{`{"key":"plan","value":1}`}},
	{"no value", `{"tag":[{"key":"a"},{"key":"a","value":null},{"key":"a","value":" "}]}`, nil, names{`{"key":"a","value":""}`}},
	{"no key", `{"tag":[{"a":1},{"value":2},{"key":null},{"name":""}]}`, nil, names{`{}`}},
	{"two keys", `{"tag":{"key":"a","KEY":"b","value":1}}`, nil, names{`{"key":"a","value":1}`, `{"key":"b","value":1}`}},
	{"merged objects", `{"tag":{"key":"a"},"tag":null,"tag":{"value":2}}`, nil, names{`{"key":"a","value":""}`, `{"key":"a","value":2}`, `{}`}},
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
	`null`, `"tag"`, `{}`, `[{"tag":"a"}]`, `{}{"tag":"a"}`,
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
	`[1,]`, `[,]`, `[1 2]`, `[}`, `{]`, `{"a"}`, `{"a":}`, `{a:1}`, `{"a":1,}`, `1,`, "\f1", "\x00", "1\x00",
}

func assertNotJSON(t *testing.T, body string) {
	t.Helper()
	_, _, err := push.ReadAudience([]byte(body))
	assert.ErrorIs(t, err, push.ErrNotJSON, "%.80s", body)
}

func TestASyntaxErrorAnywhereIsNotJSON(t *testing.T) {
	for _, value := range invalidValues {
		assertNotJSON(t, value)
		for _, key := range []string{"other", "tag", "included_segments"} {
			assertNotJSON(t, `{"tag":"a","`+key+`":`+value+`}`)
		}
	}
}

func TestABodyThatIsBrokenOffIsNotJSON(t *testing.T) {
	const body = `{"included_segments":["a\u00e9"],"tag":{"key":[1.5e3,true]}}`
	for end := range len(body) {
		assertNotJSON(t, body[:end])
	}
}

func TestNestingEndsWhereEncodingJSONEndsIt(t *testing.T) {
	for _, key := range []string{"other", "tag"} {
		for _, depth := range []int{9_999, 10_000} {
			agreesWithEncodingJSON(t, []byte(`{"tag":"a","`+key+`":`+nest("[", "1", "]", depth)+`}`))
			agreesWithEncodingJSON(t, []byte(`{"tag":"a","`+key+`":`+nest(`{"key":`, "1", "}", depth)+`}`))
		}
	}
}

// valued returns the name of a tag object with the given value.
func valued(t *testing.T, value string) string {
	t.Helper()
	return tag(t, `{"key":"k","value":`+value+`}`)
}

func TestSpellingsOfOneValueAgree(t *testing.T) {
	for _, pair := range [][2]string{
		{`{"a":1,"b":{"c":2,"d":[{"e":3,"f":4}]}}`, `{ "b": {"d":[{"f":4, "e":3}], "c":2}, "a": 1 }`},
		{`"plan"`, `"\u0050lan\n"`},
		{`100`, `1.00E2`},
		{`{"a":"b"}`, `{"a":"a","A":"b"}`},
		{`{"a":"a"}`, `{"a":"a","a":null}`},
		{`{"a":1,` + series(`"%d":0`, 500) + `}`, `{` + series(`"%d":0.0`, 500) + `,"A":1}`},
	} {
		assert.Equal(t, valued(t, pair[0]), valued(t, pair[1]))
	}
}

func TestDifferentValuesStayApart(t *testing.T) {
	for _, pair := range [][2]string{
		{`{"a":"b","c":"d"}`, `{"a":"b\",\"c\":\"d"}`},
		{`1`, `"1"`},
		{`[1,2]`, `[12]`},
		{`9007199254740992`, `9007199254740993`},
		{nest(`{"a":`, "1", "}", 500), nest(`{"a":`, "2", "}", 500)},
	} {
		assert.NotEqual(t, valued(t, pair[0]), valued(t, pair[1]))
	}
}

func TestALargeTagIsNotCopiedAtEachLevel(t *testing.T) {
	value := nest(`{"a":[`, `"`+strings.Repeat("x", 1<<20)+`"`, "]}", 4_000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	valued(t, value)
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
		series(`"tag":{"key":%d}`, 101),
		`"tag":{` + series(`"key":%[1]d,"value":%[1]d`, 11) + `}`,
	} {
		_, _, err := push.ReadAudience([]byte(`{` + members + `}`))
		require.ErrorIs(t, err, push.ErrTooMany)
		assertNotJSON(t, `{`+members)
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
