package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// bulk makes n calls from 16 goroutines, all of which must succeed, and returns how long that took.
func bulk(t *testing.T, tr *client.Transport, n int64, line string) time.Duration {
	t.Helper()
	var (
		wg      sync.WaitGroup
		started atomic.Int64
	)
	start := time.Now()
	for range 16 {
		wg.Go(func() {
			for started.Add(1) <= n {
				got := call(tr, request(line))
				assert.Equal(t, 200, got.status, got.err)
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}

// spend draws n tokens behind the Transport's back.
func spend(h http.Handler, n int, line string) {
	for range n {
		call(serve(new(client.Transport), h), request(line))
	}
}

// upTo returns seeded random latencies below limit.
func upTo(limit time.Duration) func() time.Duration {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return time.Duration(random.Float64() * float64(limit))
	}
}

func TestAPacedBulkJobIsNearlyAsFastAsPossibleAndSeldomRefused(t *testing.T) {
	for style, options := range named {
		for _, used := range []int{0, 50, 90, 99, 100} {
			for _, latency := range []time.Duration{0, 20 * time.Millisecond, 200 * time.Millisecond} {
				t.Run(fmt.Sprintf("%s/%d used/%v", style, used, latency), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						h := enforce(standardPolicy(), options...)
						spend(h, used, send)
						tr := client.Transport{Pace: true}
						s := serve(&tr, h)
						s.latency = upTo(latency)

						took, least := bulk(t, &tr, 1000, send), time.Duration(900+used)*second/50
						t.Logf("%.3f of the least time, %d refused", float64(took)/float64(least), s.refusals())
						assert.Less(t, took, least*11/10)
						assert.Less(t, s.refusals(), 10)
					})
				})
			}
		}
	}
}

func TestPacingFollowsWhicheverBucketIsTightest(t *testing.T) {
	for style, options := range named {
		t.Run("ip/"+style, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := standardPolicy()
				p.IP = ratelimit.PerSecond(20).WithBurst(200)
				tr := client.Transport{Pace: true}
				s := serve(&tr, enforce(p, options...))
				s.latency = upTo(20 * time.Millisecond)
				assert.Less(t, bulk(t, &tr, 1000, send), 44*second)
				assert.Less(t, s.refusals(), 10)
			})
		})
		t.Run("audience/"+style, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tr := client.Transport{Pace: true}
				s := serve(&tr, enforce(standardPolicy(), options...))
				assert.Less(t, bulk(t, &tr, 110, toTag), 660*second)
				assert.Zero(t, s.refusals())
			})
		})
	}
}

func TestPacingNoticesTokensThatOthersSpent(t *testing.T) {
	for style, options := range named {
		for name, c := range map[string]struct {
			idle time.Duration
			used int
		}{"between calls": {0, 60}, "while it was idle": {time.Hour, 98}} {
			t.Run(name+"/"+style, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					h, tr := enforce(standardPolicy(), options...), client.Transport{Pace: true}
					s := serve(&tr, h)
					s.latency = func() time.Duration { return time.Millisecond }
					call(&tr, request(send))
					time.Sleep(c.idle)
					spend(h, c.used, send)
					bulk(t, &tr, 200, send)
					assert.Less(t, s.refusals(), 3)
				})
			})
		}
	}
}

func TestPacingFollowsALimitThatChanges(t *testing.T) {
	for style, options := range named {
		t.Run(style, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := ratelimit.New(options...).Enforce(standardPolicy())
				tr := client.Transport{Pace: true}
				s := serve(&tr, e.Handler(answer(200)))
				bulk(t, &tr, 200, send)
				require.NoError(t, e.Send.SetOverrides(map[string]ratelimit.Limit{"one": ratelimit.PerSecond(80).WithBurst(100)}))
				assert.Less(t, bulk(t, &tr, 800, send), 11*second)
				assert.Less(t, s.refusals(), 10)
			})
		})
	}
}

func TestPacingUsesAllOfEachFixedWindow(t *testing.T) {
	for style, options := range named {
		t.Run(style, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := standardPolicy()
				p.Send = ratelimit.PerMinute(300).FixedWindow()
				tr := client.Transport{Pace: true}
				s := serve(&tr, enforce(p, options...))
				assert.Less(t, bulk(t, &tr, 1200, send), 198*second)
				assert.Less(t, s.refusals(), 12)
			})
		})
	}
}

func TestWithNothingToPaceByABulkJobStillFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{Pace: true}
		serve(&tr, enforce(standardPolicy(), ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)))
		assert.Less(t, bulk(t, &tr, 1000, send), 25*second)
	})
}

func TestPacedCallsGoInOrderAndThoseThatCannotWaitTakeNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standardPolicy()
		p.Send = ratelimit.PerSecond(1)
		tr := client.Transport{Pace: true}
		s := serve(&tr, enforce(p))
		cancelled, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		for i, ctx := range []context.Context{t.Context(), cancelled, t.Context(), cancelled, t.Context(), t.Context()} {
			wg.Go(func() { call(&tr, request("POST / "+strconv.Itoa(i)).WithContext(ctx)) })
			synctest.Wait()
		}
		hurried, stop := context.WithTimeout(t.Context(), 3*second)
		defer stop()
		waited(t, 6*second, notSent(t, call(&tr, request("POST / x").WithContext(hurried))))
		cancel()
		wg.Wait()

		var got []string
		for _, a := range s.seen() {
			got = append(got, fmt.Sprint(a.body, " at ", a.at.Round(time.Millisecond)))
		}
		assert.Equal(t, []string{"0 at 0s", "2 at 1s", "4 at 2s", "5 at 3s"}, got)
	})
}

func TestASlowFirstCallDelaysTheOthersByASecondAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{Pace: true}
		serve(&tr, script(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) }))
		var wg sync.WaitGroup
		wg.Go(func() { call(&tr, request(read)) })
		synctest.Wait()
		assert.Equal(t, outcome{status: 200, took: second}, call(&tr, request(read)))
		wg.Wait()
	})
}

func TestACallThatIsOvertakenDoesNotCountTheOthersTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := standardPolicy()
		p.Send = ratelimit.PerMinute(100)
		h, overtaken := enforce(p), make(chan struct{})
		tr := client.Transport{Pace: true}
		serve(&tr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("slow") {
				<-overtaken
			}
			h.ServeHTTP(w, r)
		}))
		call(&tr, request("POST /"))
		go call(&tr, request("POST /?slow"))
		synctest.Wait()
		for range 80 {
			call(&tr, request("POST /"))
		}
		close(overtaken)
		synctest.Wait()
		for range 18 {
			assert.Equal(t, outcome{status: 200, body: "OK"}, call(&tr, request("POST /")))
		}
	})
}

func TestAQuotaThatIsNotOfRequestsIsNotPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{Pace: true}
		serve(&tr, answer(200, `RateLimit-Policy: "up";q=1;w=1;qu="content-bytes"`, `RateLimit: "up";r=0`))
		assert.Zero(t, bulk(t, &tr, 100, send))
	})
}
