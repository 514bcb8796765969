package ratelimit_test

import (
	"context"
	"io"
	"net/http"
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

func TestOnlyFailuresAreCounted(t *testing.T) {
	says := func(failed bool, status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			ratelimit.SetFailed(r.Context(), failed)
		}
	}
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		cost    int
	}{
		"200":                   {ok, 0},
		"no answer":             {func(http.ResponseWriter, *http.Request) {}, 0},
		"a redirect":            {answering(303), 0},
		"400":                   {answering(400), 1},
		"429":                   {answering(429), 1},
		"500":                   {answering(500), 1},
		"a panic":               {func(http.ResponseWriter, *http.Request) { panic("handler") }, 1},
		"200 that is a failure": {says(true, 200), 1},
		"503 that is none":      {says(false, 503), 0},
	} {
		g := newRig(t)
		ip, account := g.Bucket("ip", ratelimit.PerHour(5), ratelimit.CountRefused()), g.Bucket("account", ratelimit.PerHour(5).FixedWindow())
		h := g.CountFailures(ip.By(everyone))(g.CountFailures(account.By(everyone))(c.handler))
		panicOf(func() { get(h) })
		assert.Equal(t, []int{5 - c.cost, 5 - c.cost}, []int{g.left(ip.For()), g.left(account.For())}, name)
	}
}

func TestOnceFailuresHaveEmptiedTheBucketTheHandlerDoesNotRun(t *testing.T) {
	g := newRig(t)
	counting := g.CountFailures(g.Bucket("login", ratelimit.PerMinute(2)).By(everyone))
	get(counting(answering(401))).shows(t, "2", "1", "30")
	get(counting(ok)).shows(t, "2", "1", "30")
	get(counting(answering(401))).shows(t, "2", "0", "60")
	a := get(counting(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })))
	assert.Equal(t, "30", a.header.Get("Retry-After"))
}

func TestGuessesSentInParallelCannotExceedTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		var guesses atomic.Int64
		h := l.CountFailures(l.Bucket("login", ratelimit.PerHour(5)).By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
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
	counting := g.CountFailures(b.By(everyone))
	get(counting(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		g.clock.Add(12 * time.Second)
		statuses(5, func() answer { return get(counting(answering(401))) })
	})))
	assert.Zero(t, g.left(b.For()))
}

func TestCountingFailuresJoinsTheOneSetOfHeaders(t *testing.T) {
	g := newRig(t)
	upstream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("X-RateLimit-Limit", "7")
		w.Header().Add("X-RateLimit-Remaining", "0")
		w.Header().Add("X-RateLimit-Reset", "9")
		w.WriteHeader(http.StatusUnauthorized)
	})
	a := get(g.CountFailures(g.Bucket("login", ratelimit.PerMinute(50)).By(everyone))(g.limiting("inner", ratelimit.PerMinute(60))(upstream)))
	assert.Equal(t, "login inner", a.buckets())
	a.shows(t, "7", "0", "9")
}

func TestTheWaitOfALaterRefusalCoversTheFailureThatItIs(t *testing.T) {
	g := newRig(t)
	h := g.CountFailures(g.Bucket("login", ratelimit.PerHour(1)).By(everyone))(g.limiting("inner", ratelimit.PerSecond(1))(ok))
	get(h)
	assert.Equal(t, "3600", get(h).header.Get("Retry-After"))
}
