package client

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/internal/field"
)

// response has one header for each "Name: value" line.
func response(status int, lines string) *http.Response {
	h := http.Header{}
	for line := range strings.SplitSeq(lines, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody}
}

// paced reads all that the headers say.
var paced = &Transport{Pace: true}

const (
	standardHeaders = `RateLimit-Policy: 6000;w=60;burst=6000;name="ip", 50;w=1;burst=100;name="send"
RateLimit-Limit: 100
RateLimit-Remaining: 99
RateLimit-Reset: 1`
	sameBursts = `RateLimit-Policy: 30;w=60;burst=10;name="b", 15;w=60;burst=10;name="a"
RateLimit-Limit: 10
RateLimit-Remaining: 5
RateLimit-Reset: `
	ietfPolicy = `RateLimit-Policy: "send";q=50;w=1` + "\n"
)

// A summary is the part of a bucket that every grammar has.
type summary struct {
	name             string
	perSecond        float64
	limit, remaining int64
}

var wellFormed = map[string][]summary{
	standardHeaders:   {{"ip", 100, 6000, absent}, {"send", 50, 100, 99}},
	sameBursts + "10": {{"b", 0.5, 10, 5}, {"a", 0.25, 10, absent}},
	sameBursts + "20": {{"b", 0.5, 10, absent}, {"a", 0.25, 10, 5}},

	ietfPolicy + `RateLimit: "send";r=99;t=1`:  {{"send", 50, 50, 99}},
	ietfPolicy + `RateLimit: "send";a=99;w=7`:  {{"send", 50, 50, 99}},
	ietfPolicy + `RateLimit: "other";r=99`:     {{"send", 50, 50, absent}, {"other", 0, absent, 99}},
	ietfPolicy + `RateLimit: "send";r=9, "`:    {{"send", 50, 50, absent}},
	ietfPolicy + `RateLimit-Policy: b;q=2;w=1`: {{"send", 50, 50, absent}, {"b", 2, 2, absent}},

	"RateLimit-Policy: 60;w=60\nRateLimit-Limit: 60\nRateLimit-Remaining: 7":  {{"", 1, 60, 7}},
	"RateLimit-Policy: 60;w=60\nRateLimit-Limit: 60\nRateLimit-Remaining: -7": {{"", 1, 60, absent}},

	`RateLimit-Policy: "a,b;\"c\\"; q=1; w=1;pk=:YQ==:;x;y="1,2"`: {{`a,b;\"c\\`, 1, 1, absent}},
	`RateLimit-Policy: "a";q=999999999999999;w=1;qu="requests"`:   {{"a", 999999999999999, 999999999999999, absent}},
	`RateLimit-Policy: "a";q=9;w=1;qu="content-bytes"`:            {{"a", 9, 9, absent}},
	`RateLimit-Policy: "a";q=9;w=0, "b";q=0;w=1, "c";q=9`:         {{"a", 0, 9, absent}, {"b", 0, 0, absent}, {"c", 0, 9, absent}},
}

var malformedPolicies = []string{
	``, `,`, `1;w=1,`, `1;;w=1`, `1;w=1;`, `-1;w=1`, `1.5;w=1`, `1;w=-1`, `1;w="1"`, `1;w`, `(1 2);w=1`,
	`1000000000000000;w=1`, `"a";q=1000000000000000`, `"a;q=1`, `"a"b"";q=1`, `"a\n";q=1`, `"é";q=1`, "\"\t\";q=1",
	`1;w=1;name=`, `1;w=1;x="\`, `1;w=1 2;w=2`,
	strings.Repeat("1;w=1,", maxBuckets) + "1;w=1",
	`"` + strings.Repeat("a", 4<<10) + `"`,
}

func TestBothGrammarsAreRead(t *testing.T) {
	for lines, want := range wellFormed {
		var got []summary
		for _, b := range paced.readAdvice(response(200, lines), time.Now()).buckets {
			got = append(got, summary{b.name, b.perSecond, b.limit, b.remaining})
		}
		assert.Equal(t, want, got, lines)
	}
}

func TestAMalformedPolicyIsIgnoredWhole(t *testing.T) {
	for _, policy := range malformedPolicies {
		assert.Nil(t, paced.readAdvice(response(200, ietfPolicy+"RateLimit-Policy: "+policy), time.Now()).buckets, policy)
	}
}

// FuzzHeaders feeds two responses to the tracker, which must stay sound whatever they say.
func FuzzHeaders(f *testing.F) {
	for lines := range wellFormed {
		f.Add(standardHeaders, lines+"\nRetry-After: 2", true)
	}
	for _, policy := range malformedPolicies {
		f.Add("RateLimit-Policy: "+policy, "Retry-After: Fri, 31 Dec 9999 00:00:00 GMT\nDate: Sat Jan  1 00:01:00 2000", true)
	}
	f.Add("X-RateLimit-Limit: 9\nX-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1792310430.5", "RateLimit: limit=9, remaining=0, reset=99", false)
	f.Fuzz(func(t *testing.T, earlier, later string, limited bool) {
		var tr tracker
		now, status := time.Unix(1792310400, 0), http.StatusOK
		if limited {
			status = http.StatusTooManyRequests
		}
		first, _ := tr.enter(now, target{}, true, true)
		tr.record(now, first, paced.readAdvice(response(http.StatusOK, earlier), now))

		told := paced.readAdvice(response(status, later), now)
		require.GreaterOrEqual(t, told.retryAfter, time.Duration(0))
		require.LessOrEqual(t, told.retryAfter, field.LongestWait)
		require.LessOrEqual(t, len(told.buckets), maxBuckets)
		for _, b := range told.buckets {
			require.Regexp(t, printable, b.name)
			require.True(t, 0 <= b.perSecond && b.perSecond < 1e15, b.perSecond)
			require.GreaterOrEqual(t, min(b.limit, b.remaining), int64(absent))
		}

		tr.record(now, first, told)
		pass, h := tr.enter(now, target{}, true, true)
		require.Equal(t, pass.route == nil, h.wait > 0, "a call goes or is given a wait")
		require.GreaterOrEqual(t, h.wait+h.extra, h.wait)
		require.LessOrEqual(t, h.wait, maxPause)
		if told.retryable {
			require.GreaterOrEqual(t, h.wait, min(told.retryAfter, maxPause), "never early")
		}
	})
}

var printable = regexp.MustCompile(`^[ -~]*$`)
