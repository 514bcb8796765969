package ratelimit_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestARefusalSaysWhenToComeBack(t *testing.T) {
	g := newRig(t)
	h := g.limiting("broadcast", ratelimit.PerMinute(30).WithBurst(10))(ok)
	statuses(10, func() answer { return get(h) })

	g.clock.Add(600 * time.Millisecond)
	a := get(h)
	assert.Equal(t, http.StatusTooManyRequests, a.status)
	assert.Equal(t, "application/json", a.header.Get("Content-Type"))
	assert.Equal(t, `{"message":"Too many requests. Retry after 2 seconds."}`, a.body) //nolint:testifylint // to the byte
	assert.Equal(t, map[string]string{
		"RateLimit-Limit": "10", "RateLimit-Remaining": "0", "RateLimit-Reset": "20",
		"X-RateLimit-Limit": "10", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1792310403",
		"RateLimit-Policy": `30;w=60;burst=10;name="broadcast"`, "Retry-After": "2",
	}, a.limits())

	g.clock.Add(1300 * time.Millisecond)
	a = get(h)
	assert.Equal(t, "1", a.header.Get("Retry-After"))
	assert.JSONEq(t, `{"message":"Too many requests. Retry after 1 second."}`, a.body)
	g.clock.Add(100 * time.Millisecond)
	assert.Equal(t, http.StatusOK, get(h).status)
}

func TestSecondsAndTimestampsRoundUp(t *testing.T) {
	g := newRig(t)
	g.clock.Set(time.Unix(1000, 250e6))
	a := get(g.limiting("b", ratelimit.Per(2, 10*time.Second))(ok))
	a.shows(t, "2", "1", "5")
	assert.Equal(t, "1006", a.header.Get("X-RateLimit-Reset"))
	get(g.limiting("just over", ratelimit.Per(1, time.Second+1))(ok)).shows(t, "1", "0", "2")
}

func TestThePolicyHasWholeSecondsAndAQuotedName(t *testing.T) {
	for limit, want := range map[ratelimit.Limit]string{
		ratelimit.Per(5, 100*time.Millisecond):  `50;w=1;burst=5`,
		ratelimit.Per(2, 1500*time.Millisecond): `4;w=3;burst=2`,
		ratelimit.PerDay(9).FixedWindow():       `9;w=86400;burst=9`,
	} {
		a := get(newRig(t).limiting(`a "b", \c`, limit)(ok))
		assert.Equal(t, want+`;name="a \"b\", \\c"`, a.header.Get("RateLimit-Policy"))
	}
}

func TestARequestThatCanNeverPassIsToldWhyAndGetsNoWait(t *testing.T) {
	g := newRig(t)
	b := g.Bucket(`up"load`, ratelimit.PerSecond(3))
	h := g.Middleware(func(*http.Request) ratelimit.Draw { return b.For().Cost(4) })(ok)
	a := get(h)
	assert.Equal(t, http.StatusTooManyRequests, a.status)
	assert.NotContains(t, a.header, "Retry-After")
	assert.JSONEq(t, `{"message":"This request can never fit the up\"load limit, which holds at most 3."}`, a.body)
	a.shows(t, "3", "3", "0")

	require.NoError(t, b.SetLimit(ratelimit.PerSecond(0)))
	a = get(h)
	assert.JSONEq(t, `{"message":"The up\"load limit allows no requests."}`, a.body)
	a.shows(t, "0", "0", "0")
}

func TestUnlimitedAndShadowBucketsAreLeftOut(t *testing.T) {
	g := newRig(t)
	free := g.Bucket("free", ratelimit.Unlimited).By(everyone)
	trial := g.Bucket("trial", ratelimit.PerDay(1), ratelimit.Shadow()).By(everyone)
	assert.Empty(t, get(g.Middleware(free, trial)(ok)).limits())
	assert.Equal(t, "b", get(g.Middleware(free, g.Bucket("b", ratelimit.PerDay(5)).By(everyone), trial)(ok)).buckets())
}

func TestTheIETFStyle(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersIETF))
	h := g.limiting("ip", ratelimit.PerMinute(6000))(g.limiting("send", ratelimit.PerMinute(6).WithBurst(2))(ok))
	const policy = `"ip";q=6000;w=60, "send";q=6;w=60`
	assert.Equal(t, map[string]string{"RateLimit-Policy": policy, "RateLimit": `"send";r=1;t=10`}, get(h).limits())
	g.clock.Add(3 * time.Second)
	assert.Equal(t, `"send";r=0;t=7`, get(h).header.Get("RateLimit"))

	a := get(h)
	assert.Equal(t, map[string]string{"RateLimit-Policy": policy, "RateLimit": `"send";r=0;t=7`, "Retry-After": "7"}, a.limits())
	assert.Equal(t, "application/problem+json", a.header.Get("Content-Type"))
	assert.JSONEq(t, `{
		"type": "https://iana.org/assignments/http-problem-types#quota-exceeded", "title": "Quota Exceeded", "status": 429,
		"detail": "The send limit is reached. Retry after 7 seconds.", "violated-policies": ["send"]
	}`, a.body)
}

func TestTheTimeUntilMoreIsNeverTooShort(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersIETF))
	h := g.limiting("b", ratelimit.PerMinute(10).FixedWindow())(ok)
	get(h)
	g.clock.Add(15 * time.Second)
	assert.Equal(t, `"b";r=8;t=45`, get(h).header.Get("RateLimit"))
}

func TestARefusalPageIsA429UnlessItSaysOtherwise(t *testing.T) {
	for _, page := range []string{"", "<p>Later.</p>"} {
		a := get(ratelimit.PerIP(ratelimit.PerDay(0), ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
			if page != "" {
				_, _ = w.Write([]byte(page))
			}
		}))(ok))
		assert.Equal(t, http.StatusTooManyRequests, a.status)
		assert.Equal(t, page, a.body)
	}
}

func TestHeadersOnRefusalOnlyWithAFlatBody(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersOnRefusal), ratelimit.WithRefusal(ratelimit.FlatRefusal))
	b := g.Bucket("creatives", ratelimit.PerMinute(100).FixedWindow())
	h := g.Middleware(b.By(everyone))(ok)
	assert.Empty(t, get(h).limits())
	g.take(b.For().Cost(79))
	g.clock.Add(20 * time.Second)
	require.NoError(t, b.SetOverrides(map[string]ratelimit.Limit{"": ratelimit.PerMinute(10).FixedWindow()}))

	a := get(h)
	assert.Equal(t, map[string]string{"Retry-After": "40", "X-RateLimit-Limit": "10", "X-RateLimit-Window": "60"}, a.limits())
	assert.JSONEq(t, `{"error":"The creatives limit is reached. Retry after 40 seconds.","error_code":"rate_limited"}`, a.body)
	shed := get(g.Middleware(func(*http.Request) ratelimit.Draw { return b.For().ShedBelow(0.2) })(ok))
	assert.Contains(t, shed.body, `"reason":"shed"`)
}

func TestWithNoHeadersARefusalStillSaysWhenToRetry(t *testing.T) {
	h := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersNone)).limiting("b", ratelimit.PerMinute(1))(ok)
	assert.Empty(t, get(h).limits())
	assert.Equal(t, map[string]string{"Retry-After": "60"}, get(h).limits())
}

func TestAUsersOwnStyleAndRefusal(t *testing.T) {
	g := newRig(t,
		ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) {
			h.Add("Quota-"+d.Bucket, strconv.Itoa(d.Remaining)+" of "+strconv.Itoa(d.Limit().Burst()))
		}),
		ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
			http.Error(w, d.Bucket, http.StatusTeapot)
		}))
	h := g.limiting("a", ratelimit.PerDay(5))(g.limiting("b", ratelimit.PerDay(1))(g.limiting("c", ratelimit.PerDay(9))(ok)))
	assert.Equal(t, http.Header{"Quota-B": {"0 of 1"}}, get(h).header)
	a := get(h)
	assert.Equal(t, http.StatusTeapot, a.status)
	assert.Equal(t, "b\n", a.body)
	assert.Equal(t, "86400", a.header.Get("Retry-After"))
}

func TestHeaderNamesListsAllThatARefusalCarries(t *testing.T) {
	for style := range ratelimit.HeadersNone + 1 {
		g := newRig(t, ratelimit.WithHeaders(style))
		h := g.limiting("b", ratelimit.PerDay(1))(ok)
		get(h)
		var sent []string
		for name := range get(h).header {
			sent = append(sent, name)
		}
		assert.ElementsMatch(t, append(g.HeaderNames(), "Content-Type", "Cache-Control"), sent)
	}
}

func TestSetHeadersAnswersForABatch(t *testing.T) {
	g := newRig(t)
	slow, fast := g.Bucket("slow", ratelimit.PerMinute(1)).For(), g.Bucket("fast", ratelimit.PerMinute(6).WithBurst(1)).For()
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		decisions, err := g.TakeBatch(r.Context(), slow.Cost(2), slow, fast, fast)
		if assert.NoError(t, err) && !g.SetHeaders(w, decisions...) {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	a := get(h)
	assert.Equal(t, http.StatusOK, a.status)
	assert.NotContains(t, a.header, "Retry-After")
	assert.Equal(t, "slow fast", a.buckets())
	a.shows(t, "1", "0", "60")

	a = get(h)
	assert.Equal(t, http.StatusTooManyRequests, a.status)
	assert.Equal(t, "10", a.header.Get("Retry-After"), "the shortest wait")
}

func TestTheWaitOfARefusalCoversTheBucketsAfterIt(t *testing.T) {
	g := newRig(t)
	h := g.Middleware(g.Bucket("second", ratelimit.PerSecond(1)).By(everyone), g.Bucket("day", ratelimit.PerDay(1)).By(everyone))(ok)
	get(h)
	a := get(h)
	assert.Equal(t, "86400", a.header.Get("Retry-After"))
	assert.Equal(t, "second", a.buckets())
	g.clock.Add(24 * time.Hour)
	assert.Equal(t, http.StatusOK, get(h).status)
}

func TestALaterDrawThatNeverFitsIsNamedAsTheCause(t *testing.T) {
	g := newRig(t)
	first, between := g.Bucket("first", ratelimit.PerDay(1)), g.Bucket("between", ratelimit.PerDay(9))
	g.take(first.For())
	a := get(g.Middleware(first.By(everyone), between.By(everyone), g.Bucket("closed", ratelimit.PerDay(0)).By(everyone))(ok))
	assert.NotContains(t, a.header, "Retry-After")
	assert.JSONEq(t, `{"message":"The closed limit allows no requests."}`, a.body)
	assert.Equal(t, "first closed", a.buckets())
}

func TestAUsersOwnStyleSeesTheQuotasOfEveryCallOfARequest(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) {
		h.Set("Closest", d.Bucket+" "+d.Limit().String())
		for _, q := range d.Quotas() {
			h.Add("Left-"+q.Bucket, strconv.Itoa(q.Remaining))
		}
	}))
	tokens, batch := g.Bucket("tokens", ratelimit.PerMinute(1000)).For(), g.Bucket("batch", ratelimit.PerMinute(9)).For()
	h := g.limiting("requests", ratelimit.PerMinute(5))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.Admit(w, r, tokens.Cost(290)) && g.Admit(w, r, tokens.Cost(310)) {
			decisions, _ := g.TakeBatch(r.Context(), batch, batch)
			g.SetHeaders(w, decisions...)
		}
	}))
	assert.Equal(t, http.Header{"Closest": {"requests 5/min"}, "Left-Requests": {"4"}, "Left-Tokens": {"400"}, "Left-Batch": {"7"}}, get(h).header)
	refused := get(h).header
	assert.Equal(t, []string{"tokens 1000/min", "3", "110"}, []string{refused.Get("Closest"), refused.Get("Left-Requests"), refused.Get("Left-Tokens")})
}

func TestHeadersXAreTheThreeThatMostAPIsSend(t *testing.T) {
	x := ratelimit.WithHeaders(ratelimit.HeadersX)
	tight, loose := ratelimit.PerMinute(2), ratelimit.PerMinute(60)
	for name, between := range layers(t) {
		for _, limits := range [][2]ratelimit.Limit{{tight, loose}, {loose, tight}} {
			g := newRig(t, x)
			srv := listening(t, g.limiting("outer", limits[0])(between(g.another(x).limiting("inner", limits[1])(ok))))
			call := func() map[string]string { return fetch(t, srv, request("GET /", "")).limits() }
			assert.Equal(t, map[string]string{"X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "1", "X-RateLimit-Reset": "1792310430"}, call(), name)
			assert.Equal(t, "1792310460", call()["X-RateLimit-Reset"], name)
			assert.Equal(t, map[string]string{
				"X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1792310430", "Retry-After": "30",
			}, call(), name)
		}
	}
}

func TestNoCacheMayStoreAnAnswerOfOurs(t *testing.T) {
	g := newRig(t)
	closed := g.Bucket("closed", ratelimit.PerDay(0))
	page := ratelimit.WithRefusal(func(http.ResponseWriter, *http.Request, ratelimit.Decision) {})
	for name, h := range map[string]http.Handler{
		"a refusal":         g.Middleware(closed.By(everyone))(ok),
		"in the IETF style": g.another(ratelimit.WithHeaders(ratelimit.HeadersIETF)).limiting("b", ratelimit.PerDay(0))(ok),
		"of the user's own": g.another(page).limiting("b", ratelimit.PerDay(0))(ok),
		"in place of a 401": g.CountUnauthorized(closed.By(everyone))(answering(401)),
		"the policy's 401":  newAPI(t),
		"of a batch":        http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { g.SetHeaders(w, g.take(closed.For())) }),
	} {
		a := get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "public, max-age=300")
			w.Header().Set("CDN-Cache-Control", "max-age=300")
			h.ServeHTTP(w, r)
		}))
		assert.Equal(t, []string{"no-store"}, a.header["Cache-Control"], name)
		assert.Empty(t, a.header.Get("CDN-Cache-Control"), name)
	}
	assert.Empty(t, get(g.limiting("open", ratelimit.PerDay(1))(ok)).header["Cache-Control"])
}

func TestAUsersOwnStyleCannotMakeARefusalCacheable(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaderFunc(func(h http.Header, _ ratelimit.Decision) {
		h.Set("Cache-Control", "max-age=300")
		h.Set("Expires", "Fri, 01 Jan 2100 00:00:00 GMT")
	}))
	h := g.limiting("b", ratelimit.PerDay(1))(ok)
	assert.Equal(t, "max-age=300", get(h).header.Get("Cache-Control"))
	refusal := get(h).header
	assert.Equal(t, []string{"no-store"}, refusal["Cache-Control"])
	assert.Empty(t, refusal["Expires"])
}

func TestARefusalThatAddsToCacheControlKeepsItsWait(t *testing.T) {
	g := newRig(t, ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
		w.Header().Add("Cache-Control", "private")
	}))
	h := g.limiting("b", ratelimit.PerMinute(1))(ok)
	get(h)
	refusal := get(h).header
	assert.Equal(t, []string{"no-store", "private"}, refusal["Cache-Control"])
	assert.Equal(t, []string{"60"}, refusal["Retry-After"])
}

func TestAHandlerCanOmitTheHeaders(t *testing.T) {
	own := ratelimit.WithHeaderFunc(func(h http.Header, _ ratelimit.Decision) { h.Set("My-Ratelimit", "1") })
	for name, between := range layers(t) {
		if strings.Contains(name, "Proxy") {
			continue // a limiter in another server cannot be told
		}
		for _, style := range []ratelimit.Option{ratelimit.WithHeaders(ratelimit.HeadersDefault), ratelimit.WithHeaders(ratelimit.HeadersIETF), own} {
			g := newRig(t, style)
			upstream := proxyTo(t, newRig(t).limiting("upstream", ratelimit.PerDay(9))(ok))
			srv := listening(t, g.limiting("outer", ratelimit.PerDay(1))(between(g.limiting("inner", ratelimit.PerDay(9))(
				http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					ratelimit.OmitHeaders(w)
					upstream.ServeHTTP(w, r)
				})))))
			assert.Empty(t, fetch(t, srv, request("GET /", "")).limits(), name)
			assert.Greater(t, len(fetch(t, srv, request("GET /", "")).limits()), 1, "the 429, behind %s", name)
		}
	}
}

func TestAPolicyOfManyLimitsStaysReadableAndNamesTheReportedOne(t *testing.T) {
	for style, reported := range map[ratelimit.HeaderStyle]string{
		ratelimit.HeadersDefault: `, 2;w=86400;burst=2;name="b"`,
		ratelimit.HeadersIETF:    `, "b-32";q=2;w=86400`,
	} {
		l := ratelimit.New(ratelimit.WithHeaders(style))
		b := l.Bucket("b", ratelimit.PerDay(1))
		w := httptest.NewRecorder()
		l.Middleware()(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for count := 1000; count >= 2; count-- {
				l.Admit(w, r, b.For(strconv.Itoa(count)).Under(ratelimit.PerDay(count)))
			}
		})).ServeHTTP(w, request("GET /", ""))
		policy := w.Header().Get("RateLimit-Policy")
		assert.Len(t, strings.Split(policy, ", "), 32)
		assert.True(t, strings.HasSuffix(policy, reported), policy)
	}
}

func TestAStyleOfTheUsersOwnLeavesTheCacheControlOfARefusalAlone(t *testing.T) {
	style := ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) { h.Set("Left", strconv.Itoa(d.Remaining)) })
	cached := ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
		w.Header().Set("Cache-Control", "max-age=1")
	})
	refused := func(opts ...ratelimit.Option) string {
		l := ratelimit.New(opts...)
		w := httptest.NewRecorder()
		l.CountUnauthorized(l.Bucket("b", ratelimit.PerDay(0)).By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusUnauthorized)
		})).ServeHTTP(w, request("GET /", ""))
		return w.Header().Get("Cache-Control")
	}
	assert.Equal(t, "no-store", refused(style))
	assert.Equal(t, "max-age=1", refused(style, cached))
}
