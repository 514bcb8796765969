package limitfile_test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"unicode/utf16"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

const (
	goodYAML = "catalog: 30/min\nplayback:\n  limit: 40/min\n  overrides:\n    acme: 50/min\n"
	goodJSON = `{"catalog": "30/min", "playback": {"limit": "40/min", "overrides": {"acme": "50/min"}}}`

	goodLimits     = "30/min, 40/min, 50/min"
	declaredLimits = "1/min, 2/min, 2/min"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		raw = order.AppendUint16(raw, unit)
	}
	return string(raw)
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"YAML":             goodYAML,
		"JSON":             goodJSON,
		"no last newline":  strings.TrimSpace(goodYAML),
		"Notepad":          "\ufeff" + strings.ReplaceAll(goodYAML, "\n", "\r\n"),
		"PowerShell":       inUTF16(binary.LittleEndian, goodYAML),
		"big-endian":       inUTF16(binary.BigEndian, goodJSON),
		"comments":         "# limits\n---\n" + strings.ReplaceAll(goodYAML, "\n", "\t# why\n\n") + "...\n",
		"stray tabs":       strings.ReplaceAll(goodYAML, "\n", "\n\t\r\n\t# why\n") + "\t",
		"letter case":      strings.ReplaceAll(goodYAML, "/min", " Per MINUTE "),
		"tabs in JSON":     "\ufeff\t" + strings.ReplaceAll(goodJSON, " ", "\r\n\t") + "\r\n\t\r\n",
		"comments in JSON": "# limits\n" + strings.ReplaceAll(goodJSON, ", ", ", # why\n\t"),
		"escaped slashes":  strings.ReplaceAll(goodJSON, "/", `\/`),
		"aliases":          "catalog: 30/min\nopen: {limit: &l 40/min, overrides: &o {acme: 50/min}}\nplayback: {limit: *l, overrides: *o}",
	} {
		p := newProgram(t)
		require.NoError(t, p.load(text), name)
		assert.Equal(t, goodLimits, p.limits(), name)
	}
}

func TestKeysStayText(t *testing.T) {
	p := newProgram(t)
	text, want := "playback:\n  overrides:\n", map[string]ratelimit.Limit{}
	for i, key := range []string{"007", "7", "no", "No", "1e3", "0x10", "1_000", "null", "~", "2027-01-31", "2001:db8::1", "é", "o'brien inc"} {
		text += fmt.Sprintf("    %s: %d/min\n", key, i)
		want[key] = ratelimit.PerMinute(i)
	}
	require.NoError(t, p.load(text))
	assert.Equal(t, want, p.playback.Overrides())

	require.NoError(t, p.load(`{"playback": {"overrides": {"\ud83d\ude00": "1/min", "a\\/\u00e9": "2/min", "<<": "3/min", "": "4/min"}}}`))
	assert.Equal(t, map[string]ratelimit.Limit{
		"😀": ratelimit.PerMinute(1), `a\/é`: ratelimit.PerMinute(2), "<<": ratelimit.PerMinute(3), "": ratelimit.PerMinute(4),
	}, p.playback.Overrides())

	require.NoError(t, p.load("playback: {overrides: {'&“a”\u00a0': 1/min, !!str 1: 2/min}}"))
	assert.Equal(t, map[string]ratelimit.Limit{"&“a”\u00a0": ratelimit.PerMinute(1), "1": ratelimit.PerMinute(2)}, p.playback.Overrides())
}

func TestWhatTheFileNoLongerGivesGoesBackToWhatWasDeclared(t *testing.T) {
	for text, want := range map[string]string{
		"{}":                                   declaredLimits,
		"catalog: 30/min":                      "30/min, 2/min, 2/min",
		"playback: 40/min":                     "1/min, 40/min, 40/min",
		"playback: {overrides: {acme: 9/min}}": "1/min, 2/min, 9/min",
	} {
		p := newProgram(t)
		require.NoError(t, p.load(goodYAML))
		require.Error(t, p.load("open: soon"))
		require.NoError(t, p.load(text))
		assert.Equal(t, want, p.limits(), text)
	}
}

func TestTheProgramKeepsWhatItSetOnBucketsThatTheFileDoesNotName(t *testing.T) {
	p := newProgram(t)
	require.NoError(t, p.playback.SetLimit(ratelimit.PerMinute(7)))
	require.NoError(t, p.playback.SetOverrides(map[string]ratelimit.Limit{"acme": ratelimit.PerMinute(8)}))
	require.NoError(t, newProgram(t).load(goodYAML), "another limiter's file")
	require.NoError(t, p.load("catalog: 30/min"))
	require.NoError(t, p.load("{}"))
	assert.Equal(t, "1/min, 7/min, 8/min", p.limits())

	require.NoError(t, p.catalog.SetLimit(ratelimit.PerMinute(6)))
	require.NoError(t, p.load("{}"))
	assert.Equal(t, "6/min, 7/min, 8/min", p.limits())
}

func TestLoadingAgainGivesNoTokensBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram(t)
		for _, allowed := range []bool{true, true, false} {
			require.NoError(t, p.load("playback: {overrides: {acme: 2/day}}"))
			assert.Equal(t, allowed, p.playback.Allow("acme"))
		}
	})
}

func TestAMistakeChangesNothingAndItsErrorHasTheLineAndNoKey(t *testing.T) {
	const start = "catalog: 9/min\nplayback:\n  overrides:\n    SECRET: 9/min\n" // four lines
	for _, c := range []struct {
		text   string
		line   int
		advice string
	}{
		{"", 1, "empty: write {}"},
		{"# nothing\n\n", 1, "empty: write {}"},
		{"null", 1, "write each bucket"},
		{"- catalog: 9/min", 1, "write each bucket"},
		{"catalog: 9/min: SECRET", 1, "not YAML or JSON"},
		{"catalog: \"9/min\nopen: 9/min\n", 1, "close each quote"},
		{start + "SECRET: 9/min", 5, `write one of ["catalog" "open" "playback"]`},
		{start + "  SECRET: 9/min", 5, `indent keys under "overrides"`},
		{start + "   SECRET2: 9/min\nopen: 9/min\n", 5, "indent with spaces"},
		{start + "\tSECRET2: 9/min\nopen: 9/min\n", 5, "indent with spaces"},
		{start + "      SECRET2\n", 4, "write a whole count"},
		{start + "catalog: 9/min", 5, "this bucket is already on line 1"},
		{start + "  overrides: {}", 5, "this field is already on line 3"},
		{start + "    'SECRET': 9/min", 5, "this key is already on line 4"},
		{start + "    9/min: SECRET", 5, "write a whole count"},
		{start + "    a: " + strings.Repeat("SECRET", 40), 5, "longer than 200 bytes"},
		{start + "    a: 9/\n      SECRET", 5, "a part of it is not a period"},
		{start + "    a: 1000/M", 5, `write "min" or "month"`},
		{start + "    a:", 5, "a limit belongs here"},
		{start + "    a: [9/min]", 5, "a limit belongs here"},
		{start + "    [SECRET]: 9/min", 5, "put quotes around it"},
		{start + "    *SECRET : 9/min\nopen: 9/min\n", 5, "an alias has no anchor"},
		{start + "    @SECRET: 9/min", 5, "put quotes around a key that starts with a symbol"},
		{start + "    &SECRET: 9/min", 5, "between plain quotes"},
		{start + "    !SECRET a: 9/min", 5, "between plain quotes"},
		{start + "    \u00a0SECRET: 9/min", 5, "an unseen character"},
		{start + "    SECRET\u200b: 9/min", 5, "an unseen character"},
		{start + "    “SECRET”: 9/min", 5, "a stray quote"},
		{start + `    SECRET": 9/min`, 5, "a stray quote"},
		{`{"playback": {"overrides": {/* trial */ "SECRET": "9/min"}}}`, 1, "start a comment with #"},
		{start + "    <<: {a: 9/min}", 5, "does not merge"},
		{start + "    caf\xe9: 9/min\nopen: 9/min\n", 5, "UTF-8"},
		{start + "\x00\x00\x00\x00", 5, "not YAML or JSON"},
		{start + "    a: 4 at once", 5, "another family"},
		{start + "open:\n  limit: 9/min\n  overrides:\n    a: unlimited\n    b: 4 at once", 9, "not all of one family"},
		{start + "open:", 5, "a limit belongs here"},
		{start + "open:\n  overrides:\n", 6, "or {} for none"},
		{start + "open: [9/min]", 5, "write one limit"},
		{start + "open: &self {overrides: *self}", 5, "a limit belongs here"},
		{start + "---\nopen: 9/min", 5, "second document"},
		{inUTF16(binary.LittleEndian, start+"   a: 9/min\nopen: 9/min\n"), 5, "indent with spaces"},
		{"{\n\"catalog\": \"9/min\",\n\"open\": \"9/min\"\n\"playback\": \"9/min\"\n}\n", 3, "expected ','"},
		{"{\n\"catalog\": \"9/min\",\n\"catalog\": \"9/min\"\n}\n", 3, "already on line 2"},
	} {
		p := newProgram(t)
		require.NoError(t, p.load(goodYAML))
		err := p.load(c.text)
		require.Error(t, err, c.text)
		assert.Contains(t, err.Error(), fmt.Sprintf("limitfile: %s:%d: ", p.path, c.line), c.text)
		assert.Contains(t, err.Error(), c.advice, c.text)
		assert.NotContains(t, strings.ToUpper(err.Error()), "SECRET")
		assert.Equal(t, goodLimits, p.limits(), c.text)
		assert.NoError(t, p.open.Check(ratelimit.AtOnce(1)), "a refused file gives no bucket a family")
	}
}

func TestAMistakeBetweenBracesHasItsColumn(t *testing.T) {
	const start = `{"playback":{"overrides":{"\ud83d\ude00":"1\/min",` // 50 columns
	for rest, want := range map[string]string{
		`"a":"1\/mn"}}}`:          ":1: column 51: the limit is not valid",
		`"a":"4 at once"}}}`:      ":1: column 51: the limit is not valid: it is of another family",
		`"a":null}}}`:             ":1: column 51: the limit is not valid",
		`"a":"1/s","a":"1/s"}}}`:  ":1: column 61: this key is already",
		`"a":"1/s"},"b":"1/s"}}`:  ":1: column 62: a bucket has no such field",
		`"a":"1/s"}},"b":"1\/s"}`: ":1: column 63: no bucket of this name",
	} {
		require.ErrorContains(t, newProgram(t).load(start+rest), want)
	}
}

func TestJSONThatIsCutShortIsAnError(t *testing.T) {
	p := newProgram(t)
	for end := range len(goodJSON) {
		require.Error(t, p.load(goodJSON[:end]), goodJSON[:end])
	}
	assert.Equal(t, declaredLimits, p.limits())
}

func TestYAMLThatStopsWithinALineOfTheLastGoodFileIsAnError(t *testing.T) {
	const whole = "catalog: 50/s burst 100\nplayback:\n  overrides:\n    # a trial\n    acme: 10/month\n"
	for _, save := range []func(string) string{
		strings.Clone,
		func(text string) string { return inUTF16(binary.LittleEndian, strings.ReplaceAll(text, "\n", "\r\n")) },
	} {
		p := newProgram(t)
		require.NoError(t, p.load(save(whole)))
		for end := range len(whole) {
			if cut := whole[:end]; whole[end] != '\n' && !strings.HasSuffix(strings.TrimRight(cut, " "), "\n") {
				require.Error(t, p.load(save(cut)), cut)
			}
		}
		require.ErrorContains(t, p.load(save(strings.TrimSuffix(whole, "onth\n"))), ":5: the file seems to be cut short")
		assert.Equal(t, "50/s burst 100, 2/min, 10/month", p.limits())
	}
}

func TestAnEditThatLeavesNoLastNewlineIsNotTakenForACut(t *testing.T) {
	for _, c := range []struct{ before, after string }{
		{"catalog: 50/s burst 100\n", "catalog: 50/s burst 10\n"},
		{"catalog: 50/s burst 100", "catalog: 50/s burst 10"},
		{"catalog: 50/s burst 20\n", "catalog: 50/s burst 10"},
		{"catalog: 50/s burst 10 \r\nopen: 1/s\r\n", "catalog: 50/s burst 10"},
		{"open:\n  limit: 50/s burst 100\ncatalog:\n  limit: 50/s burst 10\n", "catalog:\n  limit: 50/s burst 10"},
		{"{\"open\": {\n},\n\"catalog\": \"1/s\"}\n", "{\"catalog\": \"50/s burst 10\"\n}"},
	} {
		p := newProgram(t)
		require.NoError(t, p.load(c.before))
		require.NoError(t, p.load(c.after), c.before)
		assert.Equal(t, "50/s burst 10, 2/min, 2/min", p.limits())
	}
}

func TestAFileThatCannotBeReadIsAnError(t *testing.T) {
	p := newProgram(t)
	require.ErrorIs(t, limitfile.Load(p.limiter, p.path), fs.ErrNotExist)
	require.Error(t, limitfile.Load(p.limiter, t.TempDir()))
	p.write(goodYAML)
	require.NoError(t, os.Truncate(p.path, 16<<20+1))
	require.ErrorContains(t, limitfile.Load(p.limiter, p.path), "larger than 16 MiB")
}

func TestAliasesCannotBlowAFileUp(t *testing.T) {
	var deep, wide strings.Builder
	deep.WriteString("b0: &a0 {limit: 1/s}\n")
	fmt.Fprintf(&wide, "b0: &a {overrides: {%s: 1/s}}\n", strings.Repeat("k", 1000))
	for i := range 50 {
		fmt.Fprintf(&deep, "b%d: &a%[1]d {overrides: {x: *a%d, y: *a%[2]d}}\n", i+1, i)
	}
	for i := range 20_000 {
		fmt.Fprintf(&wide, "b%d: *a\n", i+1)
	}
	p := newProgram(t)
	require.ErrorContains(t, p.load(deep.String()), ":2: column 22: a limit belongs here")
	require.ErrorContains(t, p.load(wide.String()), "with its aliases written out")
}

func TestAHundredThousandOverridesLoad(t *testing.T) {
	var text strings.Builder
	text.WriteString("playback:\n  overrides:\n")
	for i := range 100_000 {
		fmt.Fprintf(&text, "    key%d: %d/min\n", i, i%1000)
	}
	p := newProgram(t)
	require.NoError(t, p.load(text.String()))
	assert.Len(t, p.playback.Overrides(), 100_000)
	assert.Equal(t, ratelimit.PerMinute(999), p.playback.Limit("key99999"))
}

func TestFilesThatAreLoadedAtOnceDoNotMix(t *testing.T) {
	p, other := newProgram(t), newProgram(t)
	p.write(goodYAML)
	other.write("catalog: 9/min")
	for range 50 {
		var wg sync.WaitGroup
		for _, path := range []string{p.path, other.path} {
			wg.Go(func() { assert.NoError(t, limitfile.Load(p.limiter, path)) })
		}
		wg.Wait()
		require.Contains(t, []string{goodLimits, "9/min, 2/min, 2/min"}, p.limits())
	}
}

func TestALimiterThatHasLoadedAFileCanBeCollected(t *testing.T) {
	p := newProgram(t)
	require.NoError(t, p.load(goodYAML))
	limiter := weak.Make(p.limiter)
	runtime.GC()
	assert.Nil(t, limiter.Value())
}

func TestMistakesInSetUpAreExplained(t *testing.T) {
	const advice = "limitfile: the limiter is nil: pass one from ratelimit.New"
	assert.PanicsWithValue(t, advice, func() { _ = limitfile.Load(nil, "limits.yaml") })
	assert.PanicsWithValue(t, advice, func() { limitfile.Watch(t.Context(), nil, "limits.yaml") })
	assert.ErrorContains(t, limitfile.Load(ratelimit.New(), "testdata/limits.yaml"), "declare the buckets before loading")
}

func FuzzAFileAppliesWholeOrNotAtAll(f *testing.F) {
	for _, text := range []string{
		goodYAML, goodJSON, inUTF16(binary.LittleEndian, goodYAML), "# limits\n---\nopen: 4 at once\n...\n",
		"open: {limit: &l 40/min, overrides: &o {007: unlimited}}\nplayback: {limit: *l, overrides: *o}",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p := newProgram(t)
		require.NoError(t, p.load(goodYAML))
		if err := p.load(text); err != nil {
			require.Equal(t, goodLimits, p.limits())
			require.Equal(t, ratelimit.Unlimited, p.open.BaseLimit())
			require.Contains(t, err.Error(), p.path)
			return
		}
		fresh := newProgram(t)
		require.NoError(t, fresh.load(text))
		require.Equal(t, fresh.limits(), p.limits(), "nothing is left of the earlier file")
		require.Equal(t, fresh.playback.Overrides(), p.playback.Overrides())
	})
}
