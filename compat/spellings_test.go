package compat

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chiware "github.com/go-chi/chi/v5/middleware"
	echo4 "github.com/labstack/echo/v4"
	echo4ware "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5ware "github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// A route is one path in the syntax of each router, with a request that it serves.
type route struct{ mux, chi, echo, gin, sample string }

var routes = []route{
	{"/login", "/login", "/login", "/login", "/login"},
	{"/api/v1/login", "/api/v1/login", "/api/v1/login", "/api/v1/login", "/api/v1/login"},
	{"/items/{id}", "/items/{id}", "/items/:id", "/items/:id", "/items/7"},
	{"/users/{id}/reset", "/users/{id}/reset", "/users/:id/reset", "/users/:id/reset", "/users/7/reset"},
	{"/files/{path...}", "/files/*", "/files/*", "/files/*path", "/files/a/b"},
	{"/{$}", "/", "/", "/", "/"},
}

// A routerSetUp returns a router that serves GET on one route with h.
type routerSetUp func(route, http.Handler) http.Handler

func withChi(nested bool, use ...func(http.Handler) http.Handler) routerSetUp {
	return func(rt route, h http.Handler) http.Handler {
		root := chi.NewRouter()
		root.Use(use...)
		r, rest := chi.Router(root), rt.chi
		for nested && rest != "/" && rest != "/*" { // a subrouter for each segment
			first, after, _ := strings.Cut(rest[1:], "/")
			r, rest = r.Route("/"+first, func(sub chi.Router) { sub.Use(use...) }), "/"+after
		}
		r.Method(http.MethodGet, rest, h)
		return root
	}
}

func withEcho4(suffix string, pre ...echo4.MiddlewareFunc) routerSetUp {
	return func(rt route, h http.Handler) http.Handler {
		e := echo4.New()
		e.Pre(pre...)
		e.GET(strings.Replace(rt.echo+suffix, "//", "/", 1), echo4.WrapHandler(h))
		return e
	}
}

func withEcho5(pre ...echo5.MiddlewareFunc) routerSetUp {
	return func(rt route, h http.Handler) http.Handler {
		e := echo5.New()
		e.Pre(pre...)
		e.GET(rt.echo, echo5.WrapHandler(h))
		return e
	}
}

func withGin(configure gin.OptionFunc) routerSetUp {
	return func(rt route, h http.Handler) http.Handler {
		gin.SetMode(gin.TestMode)
		g := gin.New(configure)
		g.GET(rt.gin, gin.WrapH(h))
		return g
	}
}

var routerSetUps = map[string]routerSetUp{
	"ServeMux": func(rt route, h http.Handler) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET "+rt.mux, h)
		return mux
	},
	"chi":                      withChi(false),
	"chi, nested":              withChi(true),
	"chi, cleaning":            withChi(false, chiware.CleanPath, chiware.StripSlashes, chiware.URLFormat, chiware.GetHead),
	"chi, nested and cleaning": withChi(true, chiware.CleanPath, chiware.URLFormat),
	"chi, nested with formats": withChi(true, chiware.URLFormat, chiware.StripSlashes),
	"echo4":                    withEcho4(""),
	"echo4, removing slashes":  withEcho4("", echo4ware.RemoveTrailingSlash()),
	"echo4, adding slashes":    withEcho4("/", echo4ware.AddTrailingSlash()),
	"echo5":                    withEcho5(),
	"echo5, removing slashes":  withEcho5(echo5ware.RemoveTrailingSlash()),
	"gin":                      withGin(func(*gin.Engine) {}),
	"gin, cleaning":            withGin(func(g *gin.Engine) { g.RemoveExtraSlash = true }),
	"gin, raw":                 withGin(func(g *gin.Engine) { g.UseRawPath = true }),
	"gin, raw and cleaning":    withGin(func(g *gin.Engine) { g.UseRawPath, g.RemoveExtraSlash = true, true }),
}

var pathParts = []string{"/", "/", "/", ".", "/.", "/..", "/../..", "/x", "/x/..", ".json", "%2F", "%2e", "/%2E%2E", "/a%2Fb/..", "%20", "%25", ";a", "%5C"}

// respell returns path after up to four random changes.
func respell(rng *rand.Rand, path string) string {
	for range 1 + rng.IntN(4) {
		at, part := rng.IntN(len(path)), pathParts[rng.IntN(len(pathParts))]
		switch slash := strings.LastIndexByte(path[:at+1], '/'); rng.IntN(6) {
		case 0, 1:
			path += part
		case 2, 3:
			path = path[:max(slash, 0)] + part + path[max(slash, 0):]
		case 4:
			path = fmt.Sprintf("%s%%%02X%s", path[:at], path[at], path[at+1:])
		default:
			path = strings.Replace(path, "7", "", 1)
		}
	}
	return path
}

func TestEveryRequestThatReachesARouteWasCountedByItsRule(t *testing.T) {
	b := stillLimiter().Bucket("b", ratelimit.PerDay(1))
	for name, setUp := range routerSetUps {
		t.Run(name, func(t *testing.T) {
			rng, respelled := rand.New(rand.NewPCG(1, 2)), 0
			for _, rt := range routes {
				rule := b.By(func(*http.Request) string { return "" }).On("GET " + rt.mux)
				var reached bool
				router := setUp(rt, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached = true }))
				for range 2000 {
					target := respell(rng, rt.sample)
					if _, err := url.ParseRequestURI(target); err != nil {
						continue // the server answers 400
					}
					r := httptest.NewRequest([]string{http.MethodGet, http.MethodGet, http.MethodHead}[rng.IntN(3)], target, nil)
					counted := rule(r) != ratelimit.Draw{}
					reached = false
					if router.ServeHTTP(httptest.NewRecorder(), r); reached {
						require.True(t, counted, "%s %s reached %s", r.Method, target, rt.mux)
						respelled++
					}
				}
			}
			assert.Greater(t, respelled, 500)
		})
	}
}

func TestARuleLeavesTheOtherRoutesAlone(t *testing.T) {
	b := stillLimiter().Bucket("b", ratelimit.PerDay(1))
	for i, rt := range routes {
		rule := b.By(func(*http.Request) string { return "" }).On("GET " + rt.mux)
		for _, other := range slices.Delete(slices.Clone(routes), i, i+1) {
			for _, suffix := range []string{"", "/", ".json"} {
				assert.Zero(t, rule(httptest.NewRequest(http.MethodGet, other.sample+suffix, nil)), "%s counts %s", rt.mux, other.sample+suffix)
			}
		}
	}
}
