package ratelimit_test

import (
	"encoding/json"
	"flag"
	"io"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
)

var spellings = map[ratelimit.Limit][]string{ // the first is the one that is printed
	ratelimit.PerSecond(50).WithBurst(100): {
		"50/s burst 100", " 50 / S  Burst 100\r\n", "50 per second, burst=100", "50/sec;burst: 100", "50/1s\tburst 100",
	},
	ratelimit.PerMinute(10_800):                                                         {"10800/min", "10,800 a minute", "10_800/m", "10800/60s", "10800\u00a0per\u00a0minute"},
	ratelimit.PerHour(1):                                                                {"1/h", "1 an hour", "1/h burst 1"},
	ratelimit.PerDay(1000).FixedWindow():                                                {"1000/day fixed window", "1000/24h fixed", "1000/d, Fixed-Window"},
	ratelimit.PerMinute(2).WithBurst(5).FixedWindow():                                   {"2/min burst 5 fixed window", "2/min fixed burst 5"},
	ratelimit.Per(10, 90*time.Second):                                                   {"10/90s", "10 per 90 seconds", "10/1m30s", "10/1.5m"},
	ratelimit.Per(5, 100*time.Millisecond):                                              {"5/100ms"},
	ratelimit.Per(5, 1500*time.Microsecond):                                             {"5/1.5ms", "5/1500µs"},
	ratelimit.Per(1, 366*24*time.Hour):                                                  {"1/366day", "1/366 days"},
	ratelimit.PerMonth(1000):                                                            {"1000/month", "1,000 a Month", "1000/mo fixed window", "1000/month in UTC", "1000 per 1 month"},
	ratelimit.PerWeek(7).WithBurst(14):                                                  {"7/week burst 14", "7 per week, burst 14", "7/7d in utc burst 14"},
	ratelimit.PerDay(5).In(time.UTC):                                                    {"5/day in UTC", "5/day in +00:00"},
	ratelimit.PerDay(5).In(zone("Europe/Berlin")):                                       {"5/day in Europe/Berlin", "5/DAY IN EUROPE/BERLIN", "5/24h fixed window, in europe/berlin"},
	ratelimit.PerDay(5).In(time.FixedZone("CET", 19_800)):                               {"5/day in +05:30", "5/day in +0530"},
	ratelimit.PerDay(5).From(time.Date(2027, 1, 31, 9, 30, 0, 999, zone("Asia/Tokyo"))): {"5/day from 2027-01-31T00:30:00Z", "5/day from 2027-01-31t09:30:00.5+09:00"},
	ratelimit.PerMonth(9).In(zone("America/New_York")).From(time.Date(2027, 1, 31, 14, 30, 0, 0, time.UTC)): {
		"9/month from 2027-01-31T09:30:00-05:00 in America/New_York", "9/month in america/new_york from 2027-01-31 09:30", "9/month from 2027-01-31 14:30:00 Z in America/New_York",
	},
	ratelimit.PerMonth(9).From(time.Date(2027, 1, 15, 0, 0, 0, 0, time.UTC)): {"9/month from 2027-01-15T00:00:00Z", "9/month from 2027-01-15"},
	ratelimit.Per(5, 15*time.Minute).SlidingWindow():                         {"5/15min sliding window", "5 per 15 minutes, Sliding", "5/15min,sliding", "5/15min;sliding"},
	ratelimit.PerWeek(5).SlidingWindow():                                     {"5/7day sliding window", "5/week sliding-window"},
	ratelimit.AtOnce(4000):                                                   {"4000 at once", "4,000 In Flight", "4000 concurrent"},
	ratelimit.PerSecond(0):                                                   {"0/s"},
	ratelimit.Unlimited:                                                      {"unlimited", " Unlimited\n"},
	ratelimit.PerSecond(1).WithBurst(2).WithBurst(1e9):                       {"1/s burst 1000000000"},
}

func TestALimitParsesAsPeopleWriteIt(t *testing.T) {
	for want, texts := range spellings {
		assert.Equal(t, texts[0], want.String())
		for _, text := range texts {
			got, err := ratelimit.ParseLimit(text)
			require.NoError(t, err)
			assert.Equal(t, want, got, text)
		}
	}
}

var misspellings = map[string]string{
	"":                           `as in "100/min"`,
	"100":                        `as in "100/min"`,
	"1.5/s":                      "a whole count",
	"1,5/s":                      "a whole count",
	"-1/s":                       "a whole count",
	"5/s burst":                  "a whole count",
	"5/s and more":               "a whole count",
	"5/2 months":                 `"2 months" is not a period`,
	"5/month sliding window":     "both sliding and fixed",
	"5/min sliding fixed":        "both sliding and fixed",
	"5/min burst 9 sliding":      "leave out the burst",
	"5/h in Europe/Berlin":       "only a day, a week or a month",
	"5/31d from 2027-01-01":      "only a day, a week or a month",
	"5/day in Local":             "servers may differ",
	"5/day in Mars/Olympus":      "the time zone is not known",
	"5/day in UTC in Asia/Tokyo": "a whole count",
	"5/month from 2027-02-30":    "is not a time",
	"5/day from 2027-03-28 02:30 in Europe/Berlin": "its zone skips",
	"5/month from 0027-01-01":                      "the years 1000 to 9000",
	"4 at once burst 5":                            "a whole count",
	"5/367d":                                       "up to 366 days",
	"5/99999999999999999999d":                      "up to 366 days",
	"5/9000h0m":                                    "the longest period is 366 days",
	"5/0s":                                         "the shortest period is 1ms",
	"5/999us":                                      "the shortest period is 1ms",
	"5/s burst 0":                                  "write 1 or more",
	"0/s burst 5":                                  "never refills",
	"99999999999999999999/s":                       "count in a larger unit",
	"1000000000001/s":                              "count in a larger unit",
	"1/day burst 36526":                            "over 100 years",
	"2/366d burst 199 fixed":                       "over 100 years",
	"1000000000/1.000001ms":                        "more than 15 digits",
	strings.Repeat("9", 1<<20):                     "longer than 200 bytes",
	"5/s\nlevel=ERROR msg=spoofed":                 `5/s\nlevel`,
}

func TestABadLimitSaysWhatToWriteInstead(t *testing.T) {
	for text, advice := range misspellings {
		_, err := ratelimit.ParseLimit(text)
		require.ErrorContains(t, err, advice)
	}
}

func TestLimitsAtTheEdgeOfTheRangeAreValid(t *testing.T) {
	texts := []string{"1/day burst 36525", "2/366d burst 198 fixed", "1/ms"}
	if strconv.IntSize == 64 {
		texts = append(texts, "1000000000000/366d", "999999999999/ms")
		_, err := ratelimit.ParseLimit("1000000000000/ms")
		require.ErrorContains(t, err, "more than 15 digits")
	}
	for _, text := range texts {
		_, err := ratelimit.ParseLimit(text)
		require.NoError(t, err)
	}
}

func TestEveryLimitSurvivesItsText(t *testing.T) {
	conformance.Check(t, func(t *rapid.T) {
		want := conformance.Limits.Draw(t, "limit")
		got, err := ratelimit.ParseLimit(want.String())
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func FuzzParseLimit(f *testing.F) {
	for _, texts := range spellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for text := range misspellings {
		f.Add(text[:min(len(text), 300)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := ratelimit.ParseLimit(text)
		if err != nil {
			require.Zero(t, limit)
			require.NotContains(t, err.Error(), "\n")
			return
		}
		again, err := ratelimit.ParseLimit(limit.String())
		require.NoError(t, err)
		require.Equal(t, limit, again)
		open := limit == ratelimit.Unlimited || limit.Count() > 0
		g := newRig(t)
		require.Equal(t, open, g.take(g.Bucket("b", limit).For("k")).Allowed)
	})
}

func TestALimitIsAFlagAndAJSONValue(t *testing.T) {
	var limit ratelimit.Limit
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.TextVar(&limit, "limit", ratelimit.PerHour(1), "")
	require.Error(t, flags.Parse([]string{"-limit", "5/s burst 0"}))
	assert.Equal(t, ratelimit.PerHour(1), limit, "an error changes nothing")

	require.NoError(t, json.Unmarshal([]byte(`"5 per minute"`), &limit))
	text, err := json.Marshal(limit)
	require.NoError(t, err)
	assert.JSONEq(t, `"5/min"`, string(text))
	_, err = json.Marshal(ratelimit.Limit{})
	require.ErrorContains(t, err, "the limit is not set")
}

func TestAMistakeInSetUpPanicsWithHowToMendIt(t *testing.T) {
	l, fine := ratelimit.New(), ratelimit.PerSecond(1)
	b := l.Bucket("taken", fine)
	for advice, mistakes := range map[string][]func(){
		"write one such as PerMinute(100), or Unlimited": {
			func() { l.Bucket("b", ratelimit.Limit{}) },
			func() { ratelimit.PerIP(ratelimit.Limit{}) },
		},
		"write 0 to refuse everything": {func() { l.Bucket("b", ratelimit.PerSecond(-1)) }},
		"such as time.Second":          {func() { l.Bucket("b", ratelimit.Per(100, 60)) }},
		"choose another name":          {func() { l.Bucket("taken", fine) }},
		"printable ASCII": {
			func() { l.Bucket("", fine) }, func() { l.Bucket("a\r\nb", fine) },
			func() { l.Bucket("é", fine) }, func() { l.Bucket(strings.Repeat("a", 65), fine) },
		},
		"write AtOnce alone": {
			func() { l.Bucket("b", ratelimit.AtOnce(4).WithBurst(5)) }, func() { l.Bucket("b", ratelimit.AtOnce(4).SlidingWindow()) },
			func() { l.Bucket("b", ratelimit.AtOnce(4).In(time.UTC)) },
		},
		"servers may differ": {func() { l.Bucket("b", ratelimit.PerDay(1).In(time.Local)) }},
		"leave out Batched": {
			func() { l.Bucket("b", fine.SlidingWindow(), ratelimit.Batched()) }, func() { l.Bucket("b", ratelimit.AtOnce(1), ratelimit.Batched()) },
			func() { l.Bucket("b", fine, ratelimit.Batched(), ratelimit.WarnAt(0.8)) },
			func() { l.Bucket("b", fine, ratelimit.Batched(), ratelimit.Lockout(time.Hour, time.Hour)) },
		},
		"leave out CountRefused and ClearOnSuccess": {
			func() { l.Bucket("b", ratelimit.AtOnce(1), ratelimit.CountRefused()) }, func() { l.Bucket("b", ratelimit.AtOnce(1), ratelimit.ClearOnSuccess()) },
		},
		"leave out LapseAfter":        {func() { l.Bucket("b", fine, ratelimit.LapseAfter(time.Hour)) }},
		"the shorter one first":       {func() { ratelimit.Lockout(time.Hour, time.Minute) }, func() { ratelimit.Lockout(15, 60) }},
		"a share above 0 and up to 1": {func() { ratelimit.WarnAt(80) }, func() { ratelimit.WarnAt(0) }},
		"write a number from 1":       {func() { ratelimit.WithMaxKeys(0) }},
		"a length from 1 to 128":      {func() { ratelimit.WithIPv6Prefix(129) }},
		"write one header name":       {func() { ratelimit.WithForwardedHeader("A, B") }},
		"MustParsePrefix":             {func() { ratelimit.WithTrustedProxies(netip.Prefix{}) }},
		"the Headers constants":       {func() { ratelimit.WithHeaders(9) }},
		"make one with Bucket.By":     {func() { l.Middleware(nil) }},
		"such as Limiter.ClientIP":    {func() { b.By(nil) }},
		`such as "POST /login"`:       {func() { b.By(everyone).On() }},
		"host/path missing /":         {func() { b.By(everyone).On("login") }},
		"start from DefaultPolicy":    {func() { l.Enforce(ratelimit.Policy{}) }},
		"a function to DefaultPolicy": {func() { ratelimit.New().Enforce(ratelimit.DefaultPolicy(nil)).Handler(ok) }},
		"an interval from 1ms":        {func() { ratelimit.WithAlert(0, func(ratelimit.Event) {}) }},
	} {
		for _, mistake := range mistakes {
			assert.Contains(t, panicOf(mistake), advice)
		}
	}
	assert.NotPanics(t, func() { l.Bucket("b", fine) }, "a failed declaration leaves its name free")
}

func TestALimitFromOutsideCanBeValidated(t *testing.T) {
	require.NoError(t, ratelimit.PerMinute(0).Validate())
	require.NoError(t, ratelimit.Unlimited.Validate())
	require.ErrorContains(t, ratelimit.PerMinute(-1).Validate(), "the count is negative")
	require.ErrorContains(t, ratelimit.Limit{}.Validate(), "the limit is not set")
}

func TestTheFormsOfOtherLimitersAreRead(t *testing.T) {
	for text, want := range map[string]ratelimit.Limit{
		"10r/s": ratelimit.PerSecond(10), "30R/M burst=5": ratelimit.PerMinute(30).WithBurst(5), "100 requests per minute": ratelimit.PerMinute(100),
		"1000-H": ratelimit.PerHour(1000), "5-M": ratelimit.PerMinute(5), "10/MIN": ratelimit.PerMinute(10), "10/MS": ratelimit.Per(10, time.Millisecond),
		"10/1.5 hours": ratelimit.Per(10, 90*time.Minute), "10/0.1 days": ratelimit.Per(10, 144*time.Minute), "10,500/s": ratelimit.PerSecond(10_500),
	} {
		got, err := ratelimit.ParseLimit(text)
		require.NoError(t, err)
		assert.Equal(t, want, got, text)
	}
}

func TestALimitThatCouldMeanTwoThingsNamesTheDoubt(t *testing.T) {
	for doubt, texts := range map[string][]string{
		"decimal":             {"0,500/s", "0,5/s", "5/s burst 0,500"},
		"a minute or a month": {"1000/M", "1000 / 3M", "1000 per M fixed window"},
		"one limit at a time": {"1000/minute;10000/hour", "10 per second, 100 per minute", "5/s and 100/day", "5-S;100-D"},
	} {
		for _, text := range texts {
			_, err := ratelimit.ParseLimit(text)
			assert.ErrorContains(t, err, doubt, text)
		}
	}
}
