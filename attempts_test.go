package ratelimit_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func TestOnly401And403AreCountedAsUnauthorized(t *testing.T) {
	g := newRig(t)
	counting := g.CountUnauthorized(g.Bucket("anonymous", ratelimit.PerMinute(2)).By(everyone))
	var got []int
	for _, status := range []int{200, 400, 404, 500, 401, 403, 401, 403, 200} {
		got = append(got, get(counting(answering(status))).status)
	}
	assert.Equal(t, []int{200, 400, 404, 500, 401, 403, 429, 429, 200}, got)
}

func TestA429InPlaceOfA401KeepsOnlyTheHeadersFromFurtherOut(t *testing.T) {
	g := newRig(t)
	denying := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "14")
		w.Header().Set("Content-Encoding", "br")
		w.Header().Set("WWW-Authenticate", "Basic")
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, "who ")
		_, _ = w.Write([]byte("are "))
		_, _ = w.(io.ReaderFrom).ReadFrom(request("GET /", "you ??").Body)
	})
	counted := g.CountUnauthorized(g.Bucket("anonymous", ratelimit.PerMinute(1)).By(everyone))(g.limiting("key", ratelimit.PerMinute(60))(denying))
	srv := listening(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Access-Control-Allow-Origin", "*")
		counted.ServeHTTP(w, r)
	}))
	assert.Equal(t, "who are you ??", fetch(t, srv, request("GET /", "")).body)

	a := fetch(t, srv, request("GET /", ""))
	assert.JSONEq(t, `{"message":"Too many requests. Retry after 60 seconds."}`, a.body)
	assert.Equal(t, "key anonymous", a.buckets())
	a.shows(t, "1", "0", "60")
	assert.Equal(t, "*", a.header.Get("Access-Control-Allow-Origin"))
	assert.Empty(t, a.header.Get("WWW-Authenticate")+a.header.Get("Content-Encoding"))
}

func TestEarlyHintsThenA401ChargesOnce(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("anonymous", ratelimit.PerMinute(5))
	srv := listening(t, g.CountUnauthorized(b.By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		http.Error(w, "", http.StatusUnauthorized)
	})))
	fetch(t, srv, request("GET /", "")).shows(t, "5", "4", "12")
	assert.Equal(t, 4, g.left(b.For()))
}

func TestHangingUpDoesNotMakeA401Free(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("anonymous", ratelimit.PerMinute(5))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	serve(g.CountUnauthorized(b.By(everyone))(answering(401)), request("GET /", "").WithContext(gone))
	assert.Equal(t, 4, g.left(b.For()))
}

var succeeding = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ratelimit.Succeeded(r.Context()) })

func TestEveryAttemptCountsUnlessItSucceeded(t *testing.T) {
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		cost    int
	}{
		"200":                   {ok, 1},
		"no answer":             {func(http.ResponseWriter, *http.Request) {}, 1},
		"a redirect":            {answering(303), 1},
		"500":                   {answering(500), 1},
		"a panic":               {func(http.ResponseWriter, *http.Request) { panic("handler") }, 1},
		"a success":             {succeeding, 0},
		"a success after a 503": {func(w http.ResponseWriter, r *http.Request) { answering(503)(w, r); succeeding(w, r) }, 0},
		"a panic after success": {func(w http.ResponseWriter, r *http.Request) { succeeding(w, r); panic("handler") }, 0},
	} {
		g := newRig(t)
		ip, account := g.Bucket("ip", ratelimit.PerHour(5), ratelimit.CountRefused()), g.Bucket("account", ratelimit.PerHour(5).FixedWindow())
		h := g.CountAttempts(ip.By(everyone))(g.CountAttempts(account.By(everyone))(c.handler))
		panicOf(func() { get(h) })
		assert.Equal(t, []int{5 - c.cost, 5 - c.cost}, []int{g.left(ip.For()), g.left(account.For())}, name)
	}
}

func TestOnceFailuresHaveEmptiedTheBucketTheHandlerDoesNotRun(t *testing.T) {
	g := newRig(t)
	counting := g.CountAttempts(g.Bucket("login", ratelimit.PerMinute(2)).By(everyone))
	get(counting(answering(401))).shows(t, "2", "1", "30")
	get(counting(succeeding)).shows(t, "2", "1", "30")
	get(counting(answering(401))).shows(t, "2", "0", "60")
	a := get(counting(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })))
	assert.Equal(t, "30", a.header.Get("Retry-After"))
}

func TestGuessesSentInParallelCannotExceedTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		var guesses atomic.Int64
		h := l.CountAttempts(l.Bucket("login", ratelimit.PerHour(5)).By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			guesses.Add(1)
			time.Sleep(time.Second)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { get(h) })
		}
		wg.Wait()
		assert.EqualValues(t, 5, guesses.Load())
	})
}

func TestASlowSuccessDoesNotForgiveALaterFailure(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("login", ratelimit.PerMinute(5))
	counting := g.CountAttempts(b.By(everyone))
	get(counting(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.clock.Add(12 * time.Second)
		statuses(5, func() answer { return get(counting(answering(401))) })
		succeeding(w, r)
	})))
	assert.Zero(t, g.left(b.For()))
}

func TestCountingAttemptsJoinsTheOneSetOfHeaders(t *testing.T) {
	g := newRig(t)
	upstream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("X-RateLimit-Limit", "7")
		w.Header().Add("X-RateLimit-Remaining", "0")
		w.Header().Add("X-RateLimit-Reset", "9")
		w.WriteHeader(http.StatusUnauthorized)
	})
	a := get(g.CountAttempts(g.Bucket("login", ratelimit.PerMinute(50)).By(everyone))(g.limiting("inner", ratelimit.PerMinute(60))(upstream)))
	assert.Equal(t, "login inner", a.buckets())
	a.shows(t, "7", "0", "9")
}

func TestTheWaitOfALaterRefusalCoversTheFailureThatItIs(t *testing.T) {
	g := newRig(t)
	h := g.CountAttempts(g.Bucket("login", ratelimit.PerHour(1)).By(everyone))(g.limiting("inner", ratelimit.PerSecond(1))(succeeding))
	get(h)
	assert.Equal(t, "3600", get(h).header.Get("Retry-After"))
}

func TestAHijackedAttemptCounts(t *testing.T) {
	g := newRig(t)
	srv := listening(t, g.CountAttempts(g.Bucket("login", ratelimit.PerHour(2)).By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			_ = conn.Close()
		}
	})))
	assert.Equal(t, []int{200, 200, 429}, statuses(3, func() answer { return fetch(t, srv, request("GET /", "")) }))
}

func TestWhichDrawsASuccessGivesBack(t *testing.T) {
	type handler = func(g *rig, w http.ResponseWriter, r *http.Request, draw ratelimit.Draw)
	admit := func(g *rig, w http.ResponseWriter, r *http.Request, draw ratelimit.Draw) { g.Admit(w, r, draw) }
	for name, c := range map[string]struct {
		handle handler
		cost   int
	}{
		"Admit": {admit, 0},
		"Take":  {func(g *rig, _ http.ResponseWriter, r *http.Request, d ratelimit.Draw) { _, _ = g.Take(r.Context(), d) }, 0},
		"TakeBatch": {func(g *rig, _ http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			_, _ = g.TakeBatch(r.Context(), d, d)
		}, 0},
		"one that the handler has refunded": {func(g *rig, w http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			_ = g.Refund(r.Context(), g.Decide(w, r, d), d)
		}, 0},
		"one before two successes": {func(g *rig, w http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			admit(g, w, r, d)
			succeeding(w, r)
		}, 0},
		"one behind a second CountAttempts": {func(g *rig, w http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			g.CountAttempts(func(*http.Request) ratelimit.Draw { return d })(succeeding).ServeHTTP(w, r)
		}, 0},
		"one after the success": {func(g *rig, w http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			succeeding(w, r)
			admit(g, w, r, d)
		}, 1},
		"that of middleware": {func(g *rig, w http.ResponseWriter, r *http.Request, d ratelimit.Draw) {
			g.Middleware(func(*http.Request) ratelimit.Draw { return d })(ok).ServeHTTP(w, r)
		}, 1},
		"a charge": {func(g *rig, _ http.ResponseWriter, r *http.Request, d ratelimit.Draw) { _ = g.Charge(r.Context(), d) }, 1},
	} {
		g := newRig(t)
		draw := g.Bucket("account", ratelimit.PerHour(10)).For("ann")
		g.take(draw.Cost(5)) // earlier failures, which no success gives back
		get(g.CountAttempts()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.handle(g, w, r, draw)
			succeeding(w, r)
		})))
		assert.Equal(t, 5-c.cost, g.left(draw), name)
	}
}

func TestASuccessGivesBackEveryDrawOfALongChain(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerHour(10))
	draws := []ratelimit.Draw{b.For("1"), b.For("2"), b.For("3"), b.For("4"), b.For("5")}
	get(g.CountAttempts()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.True(t, g.Admit(w, r, draws...))
		succeeding(w, r)
	})))
	for i, draw := range draws {
		assert.Equal(t, 10, g.left(draw), "draw %d", i)
	}
}

func TestASuccessLeavesOtherLimitersAndThePolicyCharged(t *testing.T) {
	a := newAPI(t)
	other := a.another()
	draw := other.Bucket("sms", ratelimit.PerHour(5)).For()
	serve(a.CountAttempts()(a.Enforcer.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		other.Admit(w, r, draw)
		succeeding(w, r)
	}))), request("POST /", "", "Key: k"))
	assert.Equal(t, []int{4, 99}, []int{other.left(draw), a.left(a.Send.For("k"))})
}

func TestTheHeadersShowWhatAHandlersDrawCostInTheEnd(t *testing.T) {
	for name, between := range layers(t) {
		if strings.Contains(name, "Proxy") {
			continue // a context does not cross one
		}
		t.Run(name, func(t *testing.T) {
			g := newRig(t)
			address, account := g.Bucket("address", ratelimit.PerMinute(60)), g.Bucket("account", ratelimit.PerMinute(2))
			h := g.CountAttempts(address.By(everyone))(between(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if g.Admit(w, r, account.For()) && r.URL.Path == "/right" {
					succeeding(w, r)
				}
			})))
			serve(h, request("GET /right", "")).shows(t, "2", "2", "0")
			get(h).shows(t, "2", "1", "30")
			get(h).shows(t, "2", "0", "60")
			assert.Equal(t, "30", serve(h, request("GET /right", "")).header.Get("Retry-After"))
			assert.Equal(t, 57, g.left(address.For()))
		})
	}
}

func TestTheAnswerToAPanicShowsThatTheAttemptCounted(t *testing.T) {
	g := newRig(t)
	h := g.CountAttempts(g.Bucket("login", ratelimit.PerMinute(2)).By(everyone))(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("handler") }))
	get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		panicOf(func() { h.ServeHTTP(w, r) })
		w.WriteHeader(http.StatusInternalServerError)
	})).shows(t, "2", "1", "30")
}

func TestASuccessClearsOnlyTheBucketsThatAreDeclaredSo(t *testing.T) {
	g := newRig(t)
	address := g.Bucket("address", ratelimit.PerHour(100))
	account := g.Bucket("account", ratelimit.PerHour(3).SlidingWindow(), ratelimit.Lockout(time.Hour, 8*time.Hour), ratelimit.ClearOnSuccess())
	login := g.CountAttempts(address.By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.Admit(w, r, account.For()) && r.URL.Path == "/right" {
			ratelimit.Succeeded(r.Context())
		}
	}))
	wrong := func() answer { return get(login) }
	assert.Equal(t, []int{200, 200, 200, 429}, statuses(4, wrong))
	g.clock.Add(time.Hour)
	assert.Equal(t, []int{200, 200}, statuses(2, wrong))

	serve(login, request("GET /right", "")).shows(t, "3", "3", "0")
	assert.Equal(t, []int{98, 3}, []int{g.left(address.For()), g.left(account.For())})
	assert.Equal(t, []int{200, 200, 200}, statuses(3, wrong))
	assert.Equal(t, "3600", wrong().header.Get("Retry-After"), "the first breach is forgotten too")
}

func TestTheHeadersOfALockoutShowNothingLeftUntilItEnds(t *testing.T) {
	for style, want := range map[ratelimit.HeaderStyle]map[string]string{
		ratelimit.HeadersX:    {"X-RateLimit-Limit": "1", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1792311000", "Retry-After": "540"},
		ratelimit.HeadersIETF: {"RateLimit-Policy": `"b";q=1;w=1`, "RateLimit": `"b";r=0;t=540`, "Retry-After": "540"},
	} {
		g := newRig(t, ratelimit.WithHeaders(style), ratelimit.WithRefusal(ratelimit.FlatRefusal))
		h := g.Middleware(g.Bucket("b", ratelimit.PerSecond(1), ratelimit.Lockout(10*time.Minute, time.Hour)).By(everyone))(ok)
		get(h)
		assert.Equal(t, "600", get(h).header.Get("Retry-After"))
		g.clock.Add(time.Minute)
		a := get(h)
		assert.Equal(t, want, a.limits())
		assert.Contains(t, a.body, `"reason":"locked_out"`)
	}
}
