package ratelimit_test

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func proxyTo(t *testing.T, upstream http.Handler) http.Handler {
	t.Helper()
	target, err := url.Parse(listening(t, upstream).URL)
	require.NoError(t, err)
	return httputil.NewSingleHostReverseProxy(target)
}

// layers are what may lie between two limiters.
func layers(t *testing.T) map[string]func(http.Handler) http.Handler {
	t.Helper()
	return map[string]func(http.Handler) http.Handler{
		"nothing":        func(h http.Handler) http.Handler { return h },
		"TimeoutHandler": func(h http.Handler) http.Handler { return http.TimeoutHandler(h, time.Hour, "") },
		"ReverseProxy":   func(h http.Handler) http.Handler { return proxyTo(t, h) },
		"a writer with no Unwrap": func(h http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(struct{ http.ResponseWriter }{w}, r) })
		},
		"ReverseProxy after a 103": func(h http.Handler) http.Handler {
			return proxyTo(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(http.StatusEarlyHints)
				h.ServeHTTP(w, r)
			}))
		},
	}
}

func TestStackedLimitersSendOneSetOfHeaders(t *testing.T) {
	tight, loose := ratelimit.PerMinute(2), ratelimit.PerMinute(60)
	for name, between := range layers(t) {
		t.Run(name, func(t *testing.T) {
			stack := func(outer, inner ratelimit.Limit, opts ...ratelimit.Option) func() answer {
				g := newRig(t, opts...)
				srv := listening(t, g.limiting("outer", outer)(between(g.another(opts...).limiting("inner", inner)(ok))))
				return func() answer { return fetch(t, srv, request("GET /", "")) }
			}
			for _, call := range []func() answer{stack(tight, loose), stack(loose, tight)} {
				a := call()
				a.shows(t, "2", "1", "30")
				assert.Equal(t, "1792310430", a.header.Get("X-RateLimit-Reset"))
				assert.Equal(t, "outer inner", a.buckets())
				call()
				a = call()
				a.shows(t, "2", "0", "60")
				assert.Equal(t, "1792310430", a.header.Get("X-RateLimit-Reset"))
				assert.Equal(t, "30", a.limits()["Retry-After"])
			}

			ietf := ratelimit.WithHeaders(ratelimit.HeadersIETF)
			assert.Equal(t, map[string]string{"RateLimit-Policy": `"outer";q=60;w=60, "inner";q=2;w=60`, "RateLimit": `"inner";r=1;t=30`},
				stack(loose, tight, ietf)().limits())
			assert.Equal(t, `"outer";r=1;t=30`, stack(tight, loose, ietf)().limits()["RateLimit"])
		})
	}
}

func TestTheBucketThatRefusedIsReportedThoughAnotherHasFewerTokens(t *testing.T) {
	for name, between := range layers(t) {
		g := newRig(t)
		inner := g.Bucket("inner", ratelimit.PerMinute(60))
		g.take(inner.For().Cost(30))
		costly := g.Middleware(func(*http.Request) ratelimit.Draw { return inner.For().Cost(40) })
		a := fetch(t, listening(t, g.limiting("outer", ratelimit.PerMinute(5))(between(costly(ok)))), request("GET /", ""))
		assert.Equal(t, http.StatusTooManyRequests, a.status, name)
		a.shows(t, "60", "30", "30")
	}
}

func TestDrawsInTheHandlerJoinTheSameHeaders(t *testing.T) {
	for _, wrapped := range []bool{true, false} {
		g := newRig(t)
		a, b := g.Bucket("a", ratelimit.PerMinute(3)), g.Bucket("b", ratelimit.PerMinute(60))
		var h http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if g.Admit(w, r, b.For("1")) && g.Admit(w, r, a.For()) && g.Admit(w, r, b.For("2"), b.For("3")) {
				assert.Equal(t, "2", w.Header().Get("RateLimit-Remaining"), "the handler sees them")
			}
		})
		if wrapped {
			h = g.Middleware()(h)
		}
		got := get(h)
		got.shows(t, "3", "2", "20")
		assert.Equal(t, "1792310420", got.header.Get("X-RateLimit-Reset"))
		assert.Equal(t, "b a", got.buckets())
	}
}

func TestSeparateCallsDoNotUndoEachOtherAndTheWaitCoversBoth(t *testing.T) {
	for name, between := range layers(t) {
		g := newRig(t)
		srv := listening(t, g.limiting("outer", ratelimit.PerMinute(2))(between(g.limiting("inner", ratelimit.PerSecond(1))(ok))))
		fetch(t, srv, request("GET /", ""))
		a := fetch(t, srv, request("GET /", ""))
		assert.Equal(t, "30", a.limits()["Retry-After"], name)
		if name == "nothing" {
			assert.Contains(t, a.body, "after 30 seconds")
		}
		g.clock.Add(30 * time.Second)
		assert.Equal(t, http.StatusOK, fetch(t, srv, request("GET /", "")).status, name)
	}
}

func TestLimitersOfDifferentStylesDoNotContradictEachOther(t *testing.T) {
	g := newRig(t)
	outer := g.limiting("outer", ratelimit.PerMinute(60))
	ietf := outer(g.another(ratelimit.WithHeaders(ratelimit.HeadersIETF)).limiting("inner", ratelimit.PerMinute(1))(ok))
	assert.Equal(t, `60;w=60;burst=60;name="outer"`, get(ietf).limits()["RateLimit-Policy"], "one grammar")
	assert.Equal(t, map[string]string{"RateLimit-Policy": `"inner";q=1;w=60`, "RateLimit": `"inner";r=0;t=60`, "Retry-After": "60"},
		get(ietf).limits())

	silent := outer(g.another(ratelimit.WithHeaders(ratelimit.HeadersNone)).limiting("login", ratelimit.PerMinute(1))(ok))
	get(silent)
	assert.Equal(t, "outer", get(silent).buckets())
}

func TestAnUpstreamsOwnHeadersAreMergedOrDropped(t *testing.T) {
	for _, c := range []struct {
		name                          string
		headers                       []string
		limit, remaining, reset, unix string
	}{
		{"stricter, as a Unix time", []string{"X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 3", "X-RateLimit-Reset: 1792310407"}, "5", "3", "7", "1792310407"},
		{"stricter, in seconds", []string{"X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 3", "X-RateLimit-Reset: 7"}, "5", "3", "7", "1792310407"},
		{"stricter, with no X-", []string{"RateLimit-Limit: 5", "RateLimit-Remaining: 3", "RateLimit-Reset: 7"}, "5", "3", "7", "1792310407"},
		{"looser", []string{"X-RateLimit-Limit: 5000", "X-RateLimit-Remaining: 4999"}, "60", "59", "1", "1792310401"},
		{"malformed", []string{"RateLimit-Limit: 5", "RateLimit-Remaining: -1", `RateLimit-Policy: 5;name="a, "b";q=1`}, "60", "59", "1", "1792310401"},
	} {
		t.Run(c.name, func(t *testing.T) {
			upstream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				maps.Copy(w.Header(), request("GET /", "", c.headers...).Header)
			})
			a := get(newRig(t).limiting("b", ratelimit.PerMinute(60))(proxyTo(t, upstream)))
			a.shows(t, c.limit, c.remaining, c.reset)
			assert.Equal(t, c.unix, a.header.Get("X-RateLimit-Reset"))
			assert.Equal(t, `60;w=60;burst=60;name="b"`, a.limits()["RateLimit-Policy"])
		})
	}
}

func TestAnUpstreamsIETFFiguresAreTakenInWhateverParametersFollow(t *testing.T) {
	const item = `"up";r=0;t=5;note="x"`
	upstream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Add("RateLimit", item) })
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersIETF))
	assert.Equal(t, item, get(g.limiting("b", ratelimit.PerMinute(10))(upstream)).limits()["RateLimit"])
}

func TestHeadersSurviveAProxied100Continue(t *testing.T) {
	g := newRig(t)
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	proxy := proxyTo(t, echo)
	inHandler := g.Bucket("handler", ratelimit.PerMinute(2))
	srv := listening(t, g.limiting("b", ratelimit.PerMinute(60))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.Admit(w, r, inHandler.For()) {
			proxy.ServeHTTP(w, r)
		}
	})))
	a := fetch(t, srv, request("POST /", "body", "Expect: 100-continue"))
	assert.Equal(t, "body", a.body)
	a.shows(t, "2", "1", "30")
}

func FuzzUpstreamHeaders(f *testing.F) {
	f.Add("5", "3", "7", `5;w=1;name="a,b", "c";q=1`, `"up";r=1;t=2`, true)
	f.Add("999999999999999", "0", "999999999999999", `"\`, `up; r=0, ;;`, false)
	f.Fuzz(func(t *testing.T, limit, remaining, reset, policy, draft string, ietf bool) {
		upstream := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for name, value := range map[string]string{
				"X-RateLimit-Limit": limit, "X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": reset,
				"RateLimit-Reset": reset, "RateLimit-Policy": policy, "RateLimit": draft,
			} {
				w.Header().Add(name, value)
			}
		})
		style := map[bool]ratelimit.HeaderStyle{true: ratelimit.HeadersIETF}[ietf]
		l := ratelimit.New(ratelimit.WithHeaders(style))
		w := httptest.NewRecorder()
		l.Middleware(l.Bucket("ours", ratelimit.PerMinute(10)).By(everyone))(upstream).ServeHTTP(w, request("GET /", ""))
		for _, name := range l.HeaderNames()[:len(l.HeaderNames())-1] {
			require.Len(t, w.Header()[name], 1, name)
		}
		require.Contains(t, strings.Split(w.Header().Get("RateLimit-Policy"), ", ")[0], "ours")
		if !ietf {
			require.Regexp(t, `^\d$`, w.Header().Get("RateLimit-Remaining"))
		}
	})
}

func TestTwoLimitsOfOneNameHaveDistinctNamesInTheIETFStyle(t *testing.T) {
	for name, between := range layers(t) {
		perIP := func(limit ratelimit.Limit) func(http.Handler) http.Handler {
			return ratelimit.PerIP(limit, ratelimit.WithHeaders(ratelimit.HeadersIETF), ratelimit.WithClock(newRig(t).clock))
		}
		srv := listening(t, perIP(ratelimit.PerMinute(60))(between(perIP(ratelimit.PerMinute(1))(ok))))
		assert.Equal(t, map[string]string{"RateLimit-Policy": `"ip";q=60;w=60, "ip-2";q=1;w=60`, "RateLimit": `"ip-2";r=0;t=60`},
			fetch(t, srv, request("GET /", "")).limits(), name)
		refused := fetch(t, srv, request("GET /", ""))
		assert.Equal(t, `"ip-2";r=0;t=60`, refused.limits()["RateLimit"], name)
		if name == "nothing" {
			assert.Contains(t, refused.body, `"violated-policies":["ip-2"]`)
		}
	}
}

func TestAnUpstreamsItemMayHaveParametersThatWeDoNotKnow(t *testing.T) {
	upstream := proxyTo(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("RateLimit", `"up";r=0;t=5;note="x"`) }))
	h := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersIETF)).limiting("b", ratelimit.PerMinute(10))(upstream)
	assert.Equal(t, `"up";r=0;t=5;note="x"`, get(h).limits()["RateLimit"])
}

func TestAnUpstreamsFiguresAreReadInEachForm(t *testing.T) {
	through := func(style ratelimit.HeaderStyle, headers map[string]string) answer {
		return get(newRig(t, ratelimit.WithHeaders(style)).limiting("b", ratelimit.PerMinute(100))(proxyTo(t,
			http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for name, value := range headers {
					w.Header().Set(name, value)
				}
			}))))
	}
	at := noon.Add(30 * time.Second).UTC()
	for _, reset := range []string{"30", "29.5", "1792310430", "1792310429.5", "1792310430000", at.Format(http.TimeFormat), at.Format(time.RFC1123), at.Format(time.RFC3339)} {
		a := through(ratelimit.HeadersDefault, map[string]string{"X-RateLimit-Limit": "10, 10;w=60", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset})
		a.shows(t, "10", "0", "30")
		assert.Equal(t, "1792310430", a.header.Get("X-RateLimit-Reset"), reset)
	}
	assert.Equal(t, `"upstream";r=0;t=30`, through(ratelimit.HeadersIETF, map[string]string{"RateLimit": "limit=10, remaining=0, reset=30"}).limits()["RateLimit"])
}
