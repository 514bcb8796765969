package ratelimit_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// waysToTakeAPlace put a handler behind a place of b, each in another way that has middleware around it.
func waysToTakeAPlace(g *rig, b *ratelimit.Bucket) map[string]func(http.Handler) http.Handler {
	admitting := func(around func(http.Handler) http.Handler) func(http.Handler) http.Handler {
		return func(next http.Handler) http.Handler {
			return around(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if g.Admit(w, r, b.For()) {
					next.ServeHTTP(w, r)
				}
			}))
		}
	}
	return map[string]func(http.Handler) http.Handler{
		"a rule":                         g.Middleware(b.By(everyone)),
		"a rule of an attempt":           g.CountAttempts(b.By(everyone)),
		"Admit":                          admitting(g.Middleware()),
		"Admit in an attempt":            admitting(g.CountAttempts()),
		"Admit behind CountUnauthorized": admitting(g.CountUnauthorized()),
		"Admit behind another limiter":   admitting(ratelimit.PerIP(ratelimit.PerSecond(1000), ratelimit.WithHeaders(ratelimit.HeadersX))),
	}
}

func TestAPlaceIsKeptUntilTheHandlerReturnsOrPanics(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("streams", ratelimit.AtOnce(1))
	for name, limited := range waysToTakeAPlace(g, b) {
		for _, panics := range []bool{false, true} {
			ctx, hangUp := context.WithCancel(t.Context())
			h := limited(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				hangUp()
				ratelimit.Succeeded(r.Context())
				g.clock.Add(2 * time.Hour)
				if assert.Zero(t, g.left(b.For()), name); panics {
					panic("in the handler")
				}
			}))
			message := panicOf(func() { serve(h, request("GET /", "").WithContext(ctx)) })
			assert.Equal(t, panics, message == "in the handler", name)
			assert.Equal(t, 1, g.left(b.For()), name)
		}
	}
}

func TestAClientThatHangsUpKeepsItsPlaceWhileItsHandlerRuns(t *testing.T) {
	g := newRig(t)
	hungUp, finish, finished := make(chan struct{}), make(chan struct{}), make(chan struct{})
	limited := g.limiting("streams", ratelimit.AtOnce(1))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			close(hungUp)
			<-finish
		}
	}))
	srv := listening(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if limited.ServeHTTP(w, r); r.URL.Path == "/stream" {
			close(finished)
		}
	}))
	resp, err := srv.Client().Get(srv.URL + "/stream")
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	<-hungUp

	a := fetch(t, srv, request("GET /", ""))
	assert.Equal(t, http.StatusTooManyRequests, a.status)
	a.shows(t, "1", "0", "1")
	assert.Equal(t, "1", a.header.Get("Retry-After"))
	assert.Equal(t, `1;w=1;burst=1;name="streams";qu="concurrent-requests"`, a.header.Get("RateLimit-Policy"))
	close(finish)
	<-finished
	assert.Equal(t, []int{200, 200, 200}, statuses(3, func() answer { return fetch(t, srv, request("GET /", "")) }))
}

func TestWithNoMiddlewareAPlaceIsFreedWhenTheRequestsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		b := g.Bucket("streams", ratelimit.AtOnce(2))
		ctx, end := context.WithCancel(t.Context())
		require.True(t, g.Admit(httptest.NewRecorder(), request("GET /", "").WithContext(ctx), b.For()))
		require.True(t, g.Admit(httptest.NewRecorder(), request("GET /", ""), b.For()))
		assert.Zero(t, g.left(b.For()))
		g.clock.Add(time.Hour)
		assert.Equal(t, 1, g.left(b.For()), "the place of a context that cannot end lapses")
		end()
		synctest.Wait()
		assert.Equal(t, 2, g.left(b.For()))
	})
}

func TestADrawAfterTheMiddlewareHasReturnedIsFreedWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t)
		b := g.Bucket("streams", ratelimit.AtOnce(1))
		var kept http.ResponseWriter
		get(g.Middleware()(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { kept = w })))
		ctx, end := context.WithCancel(t.Context())
		require.True(t, g.Admit(kept, request("GET /", "").WithContext(ctx), b.For()))
		end()
		synctest.Wait()
		assert.Equal(t, 1, g.left(b.For()))
	})
}

func TestAHandlerMayFreeItsPlaceEarly(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("streams", ratelimit.AtOnce(1))
	get(g.Middleware()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, g.Release(r.Context(), g.Decide(w, r, b.For())))
		assert.True(t, g.take(b.For()).Allowed)
	})))
	assert.Zero(t, g.left(b.For()), "its return does not free the place of another call")
}

func TestACallThatCouldNotFreeItsPlaceTakesNone(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("streams", ratelimit.AtOnce(1))
	assert.False(t, b.Allow())
	assert.Contains(t, g.log.String(), "use Take and Release")
	assert.Equal(t, http.StatusInternalServerError, get(g.CountUnauthorized(b.By(everyone))(answering(http.StatusUnauthorized))).status)
	d := g.take(b.For())
	assert.True(t, d.Allowed)
	require.ErrorContains(t, g.another().Release(t.Context(), d), "another limiter")
}

func TestTheIETFStyleGivesPlacesTheirUnitAndNoWindow(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersIETF))
	assert.Equal(t, map[string]string{"RateLimit-Policy": `"streams";q=4;qu="concurrent-requests"`, "RateLimit": `"streams";r=3;t=1`},
		get(g.limiting("streams", ratelimit.AtOnce(4))(ok)).limits())
}

func TestPlacesThatAreNeverReleasedStayWithinTheBoundOnKeys(t *testing.T) {
	forgotten := 0
	g := newRig(t, ratelimit.WithMaxKeys(100), ratelimit.WithObserver(func(e ratelimit.Event) { forgotten += e.Keys }))
	b := g.Bucket("jobs", ratelimit.AtOnce(1))
	get(g.Middleware(b.By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for i := range 1000 {
			assert.True(t, g.take(b.For(strconv.Itoa(i))).Allowed)
		}
		_, _ = io.WriteString(w, "done")
		assert.Equal(t, []int{100, 901, 0}, []int{b.Len(), forgotten, g.left(b.For())}, "a request's place is kept")
	})))
}

func TestACallThatGivesUpOnAPlaceTakesNoOtherCallsTokenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		place, window := l.Bucket("place", ratelimit.AtOnce(1)).For("k"), l.Bucket("window", ratelimit.PerSecond(1).SlidingWindow())
		_, err := l.Take(t.Context(), place)
		require.NoError(t, err)
		go func() { _, _ = l.Take(t.Context(), place.HoldUpTo(1500*time.Millisecond), window.For("k")) }()
		time.Sleep(1400 * time.Millisecond)
		assert.True(t, window.Allow("k"))
		time.Sleep(200 * time.Millisecond)
		assert.False(t, window.Allow("k"))
	})
}
