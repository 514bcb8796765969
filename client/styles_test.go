package client_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// A style writes the headers for a limit of 100 a minute, with the given tokens left until a reset.
type style func(remaining int, reset time.Time) string

// inSeconds returns a style whose format takes the tokens left and the seconds until the reset.
func inSeconds(format string) style {
	return func(remaining int, reset time.Time) string {
		return fmt.Sprintf(format, remaining, int((time.Until(reset)+second-1)/second))
	}
}

// inX returns a style of X-RateLimit headers.
func inX(text func(reset time.Time) any) style {
	return func(remaining int, reset time.Time) string {
		return fmt.Sprintf(xHeaders, remaining, text(reset))
	}
}

// skewed returns the style of a server whose clock is ahead of ours by skew.
func skewed(skew time.Duration) style {
	return inX(func(reset time.Time) any {
		return fmt.Sprint(reset.Add(skew).Unix(), "\nDate: ", time.Now().Add(skew).UTC().Format(http.TimeFormat))
	})
}

const (
	xHeaders     = "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: %v\nX-RateLimit-Reset: %v"
	plainHeaders = "RateLimit-Remaining: %d\nRateLimit-Reset: %d\nRateLimit-Limit: 100"
	namedPolicy  = "\n" + `RateLimit-Policy: "default";q=100;w=60`
)

var styles = map[string]style{
	"draft 00":                 inSeconds(plainHeaders + ", 100;w=60, 5000;w=86400"),
	"draft 06":                 inSeconds(plainHeaders),
	"draft 06 with a policy":   inSeconds(plainHeaders + "\nRateLimit-Policy: 100;w=60, 5000;w=86400"),
	"draft 07":                 inSeconds("RateLimit: limit=100, remaining=%d, reset=%d"),
	"draft 07 with a policy":   inSeconds("RateLimit: remaining=%d;x=1\nRateLimit: reset=%d,limit=100\nRateLimit-Policy: 100;w=60"),
	"draft 08":                 inSeconds(`RateLimit: "default";r=%d;t=%d`),
	"draft 08 with a policy":   inSeconds(`RateLimit: "default";r=%d;t=%d` + namedPolicy),
	"draft 08 with partitions": inSeconds(`RateLimit: "default";r=%d;t=%d;pk=:YQ==:` + namedPolicy + ";pk=:YQ==:"),
	"draft 08 with two limits": inSeconds(`RateLimit: "default";r=%d;t=%d, "day";r=4000;t=80000`),
	"draft 12":                 inSeconds(`RateLimit: "default";a=%d;w=%d` + namedPolicy),

	"X in seconds":          inSeconds(xHeaders),
	"X with more hyphens":   inSeconds(strings.ReplaceAll(xHeaders, "RateLimit", "Rate-Limit")),
	"X with no limit":       inSeconds("X-RateLimit-Remaining: %d.0\nX-RateLimit-Reset: %d"),
	"X with a window":       inSeconds(xHeaders + "\nX-RateLimit-Window: 60"),
	"X, not to be stored":   inSeconds(xHeaders + "\nCache-Control: no-store"),
	"X, missed by a cache":  inSeconds(xHeaders + "\nAge: 0"),
	"X from two limiters":   inSeconds(xHeaders + "\nX-RateLimit-Limit: 900\nX-RateLimit-Remaining: 800\nX-RateLimit-Reset: 1"),
	"X in fractions":        inX(func(t time.Time) any { return fmt.Sprintf("%.9f", time.Until(t).Seconds()) }),
	"X in Unix seconds":     inX(func(t time.Time) any { return t.Unix() }),
	"X in Unix fractions":   inX(func(t time.Time) any { return fmt.Sprintf("%d.%03d", t.Unix(), t.Nanosecond()/1e6) }),
	"X in Unix millis":      inX(func(t time.Time) any { return t.UnixMilli() }),
	"X as a date":           inX(func(t time.Time) any { return t.UTC().Format(http.TimeFormat) }),
	"X on a true clock":     skewed(0),
	"X on a clock ahead":    skewed(time.Hour),
	"X on a clock behind":   skewed(-time.Hour),
	"X on a clock 3 s slow": skewed(-3 * second),
}

// answer responds with a status and the headers for the given figures.
func (s style) answer(status, remaining int, reset time.Time) http.HandlerFunc {
	return answer(status, strings.Split(s(remaining, reset), "\n")...)
}

// windows admits 100 calls in each period, of which the first begins now. It never sends Retry-After.
func (s style) windows(period time.Duration) http.HandlerFunc {
	var mu sync.Mutex
	end, used := time.Now(), 0
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		for !time.Now().Before(end) {
			end, used = end.Add(period), 0
		}
		if used++; used > 100 {
			s.answer(429, 0, end)(w, r)
		} else {
			s.answer(200, 100-used, end)(w, r)
		}
	}
}

// inEachStyle runs a test in fake time that is not on a whole second.
func inEachStyle(t *testing.T, test func(*testing.T, style)) {
	t.Helper()
	for name, s := range styles {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(900 * time.Millisecond)
				test(t, s)
			})
		})
	}
}

func TestARefusalWithNoRetryAfterPausesUntilTheReset(t *testing.T) {
	inEachStyle(t, func(t *testing.T, s style) {
		var tr client.Transport
		srv := serve(&tr, script(s.answer(429, 0, time.Now().Add(30*second))))
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.Equal(t, 200, call(&tr, request("GET /")).status) })
			synctest.Wait()
		}
		wg.Wait()
		for _, a := range srv.seen()[1:] {
			assert.GreaterOrEqual(t, a.at, 30*second)
			assert.Less(t, a.at, 32*second)
		}
	})
}

func TestAResetAsLongAsMaxWaitIsWaitedFor(t *testing.T) {
	inEachStyle(t, func(t *testing.T, s style) {
		var tr client.Transport
		serve(&tr, script(s.answer(429, 0, time.Now().Add(time.Minute))))
		assert.Equal(t, 200, call(&tr, request("GET /")).status)
	})
}

func TestRetryAfterOverrulesTheReset(t *testing.T) {
	inEachStyle(t, func(t *testing.T, s style) {
		tr := client.Transport{Pace: true}
		serve(&tr, script(answer(429, strings.Split(s(0, time.Now().Add(50*second))+"\nRetry-After: 2", "\n")...)))
		waited(t, 2*second, call(&tr, request("GET /")).took)
	})
}

func TestAPacedJobUsesAllOfEachWindowAndIsNeverRefused(t *testing.T) {
	for _, latency := range []time.Duration{0, 200 * time.Millisecond} {
		t.Run(latency.String(), func(t *testing.T) {
			inEachStyle(t, func(t *testing.T, s style) {
				tr := client.Transport{Pace: true}
				srv := serve(&tr, s.windows(time.Minute))
				srv.latency = upTo(latency)
				assert.Less(t, bulk(t, &tr, 400, read), 186*second)
				assert.Zero(t, srv.refusals())
			})
		})
	}
}

func TestAWindowThatIsSpentIsNotTriedAgainBeforeItsEnd(t *testing.T) {
	inEachStyle(t, func(t *testing.T, s style) {
		tr := client.Transport{Pace: true}
		serve(&tr, s.windows(time.Hour))
		bulk(t, &tr, 100, read)
		time.Sleep(10 * time.Minute)
		assert.InDelta(t, 50, notSent(t, call(&tr, request(read))).Minutes(), 0.1)
	})
}

func TestTheHeadersOfACachedResponseAreIgnored(t *testing.T) {
	for _, mark := range []string{"Age: 900", "X-From-Cache: 1"} {
		t.Run(mark, func(t *testing.T) {
			inEachStyle(t, func(t *testing.T, s style) {
				reset := time.Now().Add(time.Minute)
				cached := strings.Split(s(0, reset)+"\nRetry-After: 60\n"+mark, "\n")
				hit := answer(200, cached...)
				tr := client.Transport{Pace: true}
				serve(&tr, script(s.answer(200, 2, reset), hit, hit, hit, answer(429, cached...)))
				for range 4 {
					sent(t, &tr, read)
				}
				assert.Less(t, call(&tr, request(read)).took, 2*second, "a backoff")
			})
		})
	}
}

func TestARefusalThatItsHeadersDoNotExplainBacksOff(t *testing.T) {
	for _, headers := range []string{
		namedPolicy[1:],
		`RateLimit: "default";r=0`,
		`RateLimit: "default";r=7;t=3000` + namedPolicy,
		"RateLimit-Policy: 100;w=60",
		fmt.Sprintf(xHeaders, 7, 3000),
		fmt.Sprintf(xHeaders, 0, "soon"),
		fmt.Sprintf(xHeaders, 0, 900000000), // in 1998
	} {
		t.Run(headers, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				serve(&tr, script(answer(429, strings.Split(headers, "\n")...)))
				got := call(&tr, request("POST /"))
				assert.Equal(t, 200, got.status)
				assert.GreaterOrEqual(t, got.took, second/4)
				assert.Less(t, got.took, 2*second)
			})
		})
	}
}

func TestTheNextCallGoesAtTheResetEvenIfTheRateIsSlower(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{Pace: true}
		serve(&tr, answer(200, `RateLimit-Policy: "day";q=100;w=86400`, `RateLimit: "day";r=0;t=1`))
		sent(t, &tr, read)
		for range 3 {
			assert.Equal(t, second, call(&tr, request(read)).took.Round(time.Millisecond))
		}
	})
}

func TestAnAbsurdLimitHoldsCallsForADayAtMost(t *testing.T) {
	for _, headers := range [][]string{
		{`RateLimit-Policy: 1;w=60000000;name="a"`, "RateLimit-Limit: 1", "RateLimit-Remaining: 0"},
		{`RateLimit-Policy: "a";q=1;w=999999999999999`, `RateLimit: "a";r=0`},
		{`RateLimit: "a";r=0;t=999999999999999`},
		{"RateLimit: remaining=0, reset=" + strings.Repeat("9", 40)},
	} {
		t.Run(headers[0], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tr := client.Transport{Pace: true}
				serve(&tr, answer(200, headers...))
				sent(t, &tr, read)
				assert.Equal(t, 24*time.Hour, notSent(t, call(&tr, request(read))))
				time.Sleep(24 * time.Hour)
				sent(t, &tr, read)
			})
		})
	}
}

func TestOnlyThePartitionThatIsSpentIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := func(status, remaining int, pk string) http.HandlerFunc {
			return answer(status, fmt.Sprintf(`RateLimit: "repo";r=%d;t=3600;pk=:%s:, "day";r=9;t=9000`, remaining, pk))
		}
		var tr client.Transport
		serve(&tr, script(state(200, 1, "YQ=="), state(200, 1, "Yg=="), state(429, 0, "YQ==")))
		sent(t, &tr, "GET /a/issues")
		sent(t, &tr, "GET /b/issues")
		sent(t, &tr, "GET /a/pulls")
		paused(t, &tr, "GET /a/issues")
		sent(t, &tr, "GET /b/issues")
	})
}

func TestABucketThatIsNoLongerReportedDoesNotSlowCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const policy = `RateLimit-Policy: "a";q=900;w=60, "b";q=900;w=60`
		first := script(answer(200, policy, `RateLimit: "a";r=0;t=5`))
		tr := client.Transport{Pace: true}
		serve(&tr, first)
		sent(t, &tr, read)
		serve(&tr, answer(200, policy, `RateLimit: "b";r=800;t=5`)).latency = func() time.Duration { return second / 4 }
		assert.Less(t, bulk(t, &tr, 160, read), 12*second)
	})
}

var xOnly = ratelimit.WithHeaders(ratelimit.HeadersX)

func TestXHeadersAloneAreEnoughToPaceASteadyRefill(t *testing.T) {
	for _, c := range []struct {
		count  int
		period time.Duration
		burst  int
		slack  float64
	}{
		{50, second, 100, 1.2}, {20, second, 20, 1.2}, {10, second, 50, 1.2},
		{30, time.Minute, 10, 1.2}, {600, time.Minute, 600, 1.2}, {100, time.Hour, 100, 1.2},
		{30, second, 5, 1.7}, // it fills in a fraction of the second that the headers count in
	} {
		for _, latency := range []time.Duration{0, 20 * time.Millisecond} {
			t.Run(fmt.Sprintf("%d per %v/burst %d/%v", c.count, c.period, c.burst, latency), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					p := standardPolicy()
					p.Send = ratelimit.Per(c.count, c.period).WithBurst(c.burst)
					tr := client.Transport{Pace: true}
					s := serve(&tr, enforce(p, xOnly))
					s.latency = upTo(latency)

					took, least := bulk(t, &tr, int64(c.burst)+1000, send), 1000*c.period/time.Duration(c.count)
					t.Logf("%.3f of the least time, %d refused", float64(took)/float64(least), s.refusals())
					assert.Less(t, float64(took)/float64(least), c.slack)
					assert.Less(t, s.refusals(), 3)
				})
			})
		}
	}
}

func TestXHeadersDoNotMakeACallWaitForAWholeDaysRefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standardPolicy()
		p.Send = ratelimit.PerDay(2000)
		h := enforce(p, xOnly)
		spend(h, 1999, send)
		tr := client.Transport{Pace: true}
		s := serve(&tr, h)
		assert.Less(t, bulk(t, &tr, 11, send), 11*44*second)
		assert.Zero(t, s.refusals())
	})
}

func TestAResetThatMovesShowsThatTheNextTokenComesSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standardPolicy()
		p.Send = ratelimit.PerMinute(10)
		tr := client.Transport{Pace: true}
		serve(&tr, enforce(p, xOnly))
		for range 10 {
			sent(t, &tr, send)
		}
		waited(t, 6*second, call(&tr, request(send)).took)
	})
}

func TestAWindowIsNotTakenForARefillInItsLastSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{Pace: true}
		s := serve(&tr, styles["draft 08 with a policy"].windows(time.Minute))
		bulk(t, &tr, 99, read)
		time.Sleep(59 * second)
		sent(t, &tr, read)
		assert.Equal(t, second, call(&tr, request(read)).took)
		assert.Zero(t, s.refusals())
	})
}
