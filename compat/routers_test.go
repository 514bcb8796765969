package compat

import (
	"cmp"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// A router builds the same API as all the others, in its own idiom.
type router struct {
	name  string
	build func(*app) http.Handler
	logs  bool

	// denials are the routes under /api that answer the status that they start with,
	// besides /401/written and /403/bare.
	denials []string
}

var (
	echoes = []router{
		{"echo4", echo4App, true, []string{"/401/returned"}},
		{"echo5", echo5App, true, []string{"/401/returned"}},
	}
	routers = append([]router{
		{"ServeMux", muxApp, false, nil},
		{"chi", chiApp, true, nil},
		{"gin", ginApp, true, []string{"/401/noted", "/401/corrected", "/403/flushed"}},
	}, echoes...)
)

const denied = "denied by the handler"

var errBroken = errors.New("the database is down")

// An app is a running API under the standard policy. Each of anonymous, exports
// and countAttempts allows 2 a minute.
type app struct {
	router
	limiter       *ratelimit.Limiter
	enforcer      *ratelimit.Enforcer
	exports       *ratelimit.Bucket
	countAttempts func(http.Handler) http.Handler
	events        eventStream
	server        *httptest.Server

	logged  chan logLine // from the router's own logger
	lastLog logLine      // of the last call of expect
}

type logLine struct {
	status int
	err    error
}

func newApp(t *testing.T, r router) *app {
	t.Helper()
	l, p := stillLimiter(), ratelimit.DefaultPolicy(authenticate)
	p.Anonymous = ratelimit.PerMinute(2)
	a := &app{
		router:        r,
		limiter:       l,
		enforcer:      l.Enforce(p),
		exports:       l.Bucket("exports", ratelimit.PerMinute(2)),
		countAttempts: l.CountAttempts(l.Bucket("login", ratelimit.PerMinute(2)).By(l.ClientIP)),
		events:        make(eventStream),
		logged:        make(chan logLine, 10),
	}
	a.server = serve(t, r.build(a))
	return a
}

func callerKey(r *http.Request) string {
	caller, _ := ratelimit.CallerFrom(r.Context())
	return caller.Key
}

// knowsPassword checks the password, and tells the limiter if it is right.
func knowsPassword(r *http.Request) bool {
	right := r.URL.Query().Get("password") == "right"
	if right {
		ratelimit.Succeeded(r.Context())
	}
	return right
}

// expect makes a call, and checks the status that the client and the logger see.
func (a *app) expect(t *testing.T, status int, path, key string) answer {
	t.Helper()
	got := get(t, a.server.Client(), a.server.URL+path, bearer(key))
	assert.Equal(t, status, got.status, "the client's status for %s", path)
	if a.logs {
		select {
		case a.lastLog = <-a.logged:
			logged := cmp.Or(a.lastLog.status, http.StatusOK) // chi has 0 for a handler that wrote nothing
			assert.Equal(t, status, logged, "the logger's status for %s", path)
		case <-time.After(patience):
			t.Fatalf("%s was not logged", path)
		}
	}
	return got
}

// expectRefusal is expect for a 429 from one of the buckets that allow 2 a minute.
func (a *app) expectRefusal(t *testing.T, path, key string) {
	t.Helper()
	got := a.expect(t, http.StatusTooManyRequests, path, key)
	assertOneSet(t, got.header, "0")
	assert.Equal(t, []string{"30"}, got.header.Values("Retry-After"))
	assert.Equal(t, "application/json", got.header.Get("Content-Type"))
	assert.JSONEq(t, `{"message":"Too many requests. Retry after 30 seconds."}`, got.body)
}

func inEachRouter(t *testing.T, test func(*testing.T, *app)) {
	t.Helper()
	for _, r := range routers {
		t.Run(r.name, func(t *testing.T) { test(t, newApp(t, r)) })
	}
}

func TestAKeyReachesTheHandlerUntilItsBucketIsEmpty(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		for left := 39; left >= 0; left-- {
			got := a.expect(t, http.StatusOK, "/api/caller", goodKey)
			assertOneSet(t, got.header, strconv.Itoa(left))
			assert.Equal(t, goodKey, got.body)
		}
		got := a.expect(t, http.StatusTooManyRequests, "/api/caller", goodKey)
		assert.JSONEq(t, `{"message":"Too many requests. Retry after 1 second."}`, got.body)
	})
}

func TestAPublicRouteNeedsNoKey(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		assert.Empty(t, a.expect(t, http.StatusOK, "/healthz", "").header.Get("RateLimit-Policy"))
	})
}

func TestBadKeysEmptyAnonymousAndAGoodKeyGoesOn(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		assertOneSet(t, a.expect(t, http.StatusUnauthorized, "/api/caller", "wrong").header, "1")
		assertOneSet(t, a.expect(t, http.StatusForbidden, "/api/caller", lockedKey).header, "0")
		a.expectRefusal(t, "/api/caller", "wrong")
		a.expect(t, http.StatusOK, "/api/caller", goodKey)
	})
}

func TestAHandlersDenialBecomesA429OnceAnonymousIsEmpty(t *testing.T) {
	for _, r := range routers {
		for _, route := range append([]string{"/401/written", "/403/bare"}, r.denials...) {
			t.Run(r.name+route, func(t *testing.T) {
				a := newApp(t, r)
				status, _ := strconv.Atoi(route[1:4])
				assertOneSet(t, a.expect(t, status, "/api"+route, goodKey).header, "1")
				assertOneSet(t, a.expect(t, status, "/api"+route, goodKey).header, "0")
				a.expectRefusal(t, "/api"+route, goodKey)
			})
		}
	}
}

func TestAdmitInAHandlerEndsInOneSetOfHeaders(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		for _, left := range []string{"1", "0"} {
			got := a.expect(t, http.StatusOK, "/api/export", goodKey)
			assertOneSet(t, got.header, left)
			assert.Equal(t, `6000;w=60;burst=6000;name="ip", 20;w=1;burst=40;name="read", 2;w=60;burst=2;name="exports"`,
				got.header.Get("RateLimit-Policy"))
			assert.Equal(t, "exported", got.body)
		}
		a.expectRefusal(t, "/api/export", goodKey)
	})
}

func TestCountAttemptsOnOneRouteSeesWhichCallsFail(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		for range 3 {
			assertOneSet(t, a.expect(t, http.StatusOK, "/api/login?password=right", goodKey).header, "2")
		}
		for range 2 {
			a.expect(t, http.StatusUnauthorized, "/api/login?password=wrong", goodKey)
		}
		a.expectRefusal(t, "/api/login?password=right", goodKey)
	})
}

func TestStreamsWorkInEachRouter(t *testing.T) {
	inEachRouter(t, func(t *testing.T, a *app) {
		assertOneSet(t, chat(t, a.server.URL+"/api/socket"), "39")
		assertOneSet(t, a.events.follow(t, a.server.Client(), a.server.URL+"/api/events").Header, "38")
	})
}

func TestEchosLoggerStillGetsTheHandlersError(t *testing.T) {
	for _, r := range echoes {
		t.Run(r.name, func(t *testing.T) {
			a := newApp(t, r)
			got := a.expect(t, http.StatusInternalServerError, "/api/broken", goodKey)
			assertOneSet(t, got.header, "39")
			assert.JSONEq(t, `{"message":"Internal Server Error"}`, got.body)
			assert.ErrorIs(t, a.lastLog.err, errBroken)
		})
	}
}

func TestGinKeepsItsOwn404UnderALimitOnTheWholeEngine(t *testing.T) {
	a := newApp(t, router{build: func(a *app) http.Handler {
		gin.SetMode(gin.TestMode)
		g := gin.New()
		g.Use(forGin(a.enforcer.Handler))
		return g
	}})
	got := a.expect(t, http.StatusNotFound, "/nowhere", goodKey)
	assertOneSet(t, got.header, "39")
	assert.Equal(t, "404 page not found", got.body)
}
