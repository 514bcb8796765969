package ratelimit_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func from(addr string, headers ...string) *http.Request {
	r := request("GET /", "", headers...)
	r.RemoteAddr = addr
	return r
}

func TestPerIPCountsEachAddress(t *testing.T) {
	h := ratelimit.PerIP(ratelimit.PerDay(1))(ok)
	assert.Equal(t, "handler", serve(h, from("192.0.2.1:1")).body)
	assert.Equal(t, http.StatusTooManyRequests, serve(h, from("192.0.2.1:2")).status)
	assert.Equal(t, http.StatusOK, serve(h, from("192.0.2.2:1")).status)
}

func TestEveryResponseCarriesTheHeaders(t *testing.T) {
	for name, h := range map[string]http.HandlerFunc{
		"an error": http.NotFound,
		"nothing":  func(http.ResponseWriter, *http.Request) {},
		"a flush":  func(w http.ResponseWriter, _ *http.Request) { clear(w.Header()); w.(http.Flusher).Flush() },
		"a copy": func(w http.ResponseWriter, _ *http.Request) {
			clear(w.Header())
			_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("body"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			srv := listening(t, newRig(t).limiting("b", ratelimit.PerMinute(60))(h))
			fetch(t, srv, request("GET /", "")).shows(t, "60", "59", "1")
		})
	}
}

func TestACopyThatFailsAtOnceCanStillBeAnswered500(t *testing.T) {
	body := strings.Repeat("x", 100_000)
	srv := listening(t, newRig(t).limiting("b", ratelimit.PerMinute(60))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		src := io.LimitReader(strings.NewReader(body), 1<<20)
		if r.URL.Path == "/broken" {
			src = iotest.ErrReader(errors.New("broken"))
		}
		if n, err := io.Copy(w, src); err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			assert.EqualValues(t, len(body), n)
		}
	})))
	assert.Equal(t, http.StatusInternalServerError, fetch(t, srv, request("GET /broken", "")).status)
	assert.Equal(t, body, fetch(t, srv, request("GET /", "")).body)
}

func TestTheHandlersWriterCanDoWhatTheServersCan(t *testing.T) {
	limited := newRig(t).limiting("b", ratelimit.PerMinute(60))
	srv := listening(t, limited(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Time{}))
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nraw")
			_ = conn.Close()
		}
	})))
	assert.Equal(t, "raw", fetch(t, srv, request("GET /", "")).body)

	get(limited(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NotImplements(t, (*http.Hijacker)(nil), w, "and no more")
	})))
}

func TestAResponseControllerMayBeUsedFromAnotherGoroutine(t *testing.T) {
	srv := listening(t, newRig(t).limiting("b", ratelimit.PerMinute(60))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var wg sync.WaitGroup
		wg.Go(func() { assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Time{})) })
		ok(w, r)
		wg.Wait()
	})))
	assert.Equal(t, "handler", fetch(t, srv, request("GET /", "")).body)
}

func TestA101IsTheFinalStatus(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerDay(5))
	get(g.CountUnauthorized(b.By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusSwitchingProtocols)
		w.WriteHeader(http.StatusUnauthorized)
	})))
	assert.Equal(t, 5, g.left(b.For()))
}

func TestARuleOnARoute(t *testing.T) {
	g := newRig(t)
	rule := g.Bucket("b", ratelimit.PerDay(0)).By(everyone)
	h := g.Middleware(rule.On("POST /login", "GET /items/{id}", "GET /users/{id}/{$}", " put  /files/", "Example.org/admin", "DELETE /{$}"))(ok)
	for counted, lines := range map[bool][]string{
		true: {
			"POST /login", "POST /login/", "POST /Login", "POST /login.json", "POST //x/../login", "POST /%6Cogin", "POST /x%2Fy/../login",
			"GET /items/7", "HEAD /items/7", "GET /items%2F7", "GET /items/a%2Fb", "GET /items/7/more", "GET /items/..",
			"GET /users/7", "PUT /files", "PUT /files/../a", "GET http://example.ORG.:8080/admin", "DELETE /",
		},
		false: {
			"GET /login", "POST /logins", "POST /login-help", "POST /login/help", "POST /api/login", "POST /login.d/x",
			"POST /items/7", "GET /items", "GET /items/", "GET /users/7/posts", "PUT /filesystem", "GET /admin", "GET /", "DELETE /x",
		},
	} {
		for _, line := range lines {
			assert.Equal(t, counted, serve(h, request(line, "")).status == http.StatusTooManyRequests, line)
		}
	}
	for _, pattern := range []string{"GET /items/:id", "/files/*"} {
		assert.Contains(t, panicOf(func() { rule.On(pattern) }), "write {name}")
	}
}

func TestExemptRoutesAndAddressesAreNotCounted(t *testing.T) {
	g := newRig(t,
		ratelimit.WithExemptRoutes("GET /healthz", "/static/"),
		ratelimit.WithExemptAddresses(netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8::1/128")))
	closed := g.Bucket("b", ratelimit.PerDay(0))
	inHandler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.Admit(w, r, closed.For()) })
	rule := closed.By(everyone)
	for _, h := range []http.Handler{g.Middleware(rule)(ok), g.CountAttempts(rule)(ok), g.CountUnauthorized(rule)(answering(401)), inHandler} {
		for r, exempt := range map[*http.Request]bool{
			request("GET /healthz", ""): true, request("GET /static/a.css", ""): true,
			from("198.51.100.9:1"): true, from("[2001:db8::1]:1"): true,
			request("POST /healthz", ""): false, request("GET /api/../healthz", ""): false,
			request("GET /healthz/", ""): false, request("GET /Healthz", ""): false, request("GET /healthz.json", ""): false,
			request("GET /static", ""): false, request("GET /static/../api", ""): false, request("GET /static//", ""): false,
			request("GET /static/..%2fapi", ""): false, from("[2001:db8::2]:1"): false,
			from("192.0.2.1:1", "X-Forwarded-For: 198.51.100.9"): false,
		} {
			assert.Equal(t, exempt, len(serve(h, r).limits()) == 0, "%v from %s", r.URL, r.RemoteAddr)
		}
	}
}

func TestACallWithNoDecisionDoesNotReachTheHandler(t *testing.T) {
	g := newRig(t)
	b := g.Bucket("b", ratelimit.PerDay(5))
	negative := g.Middleware(func(*http.Request) ratelimit.Draw { return b.For().Cost(-1) })(ok)
	assert.Equal(t, []int{500, 500}, statuses(2, func() answer { return get(negative) }))
	assert.Equal(t, 1, g.log.lines())
	assert.Contains(t, g.log.String(), "the cost is negative")

	gone, cancel := context.WithCancel(t.Context())
	cancel()
	a := serve(g.Middleware(b.By(everyone))(ok), request("GET /", "").WithContext(gone))
	assert.Equal(t, http.StatusServiceUnavailable, a.status)
}

func TestWriteErrorShowsOnlyARequestError(t *testing.T) {
	answerTo := func(err error) answer {
		return get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { ratelimit.WriteError(w, r, err) }))
	}
	a := answerTo(fmt.Errorf("secret: %w", &ratelimit.RequestError{Status: 422, Message: `"<b>`}))
	assert.Equal(t, http.StatusUnprocessableEntity, a.status)
	assert.JSONEq(t, `{"message":"\"<b>"}`, a.body)
	for _, err := range []error{errors.New("secret"), &ratelimit.RequestError{Message: "secret"}, nil} {
		a = answerTo(err)
		assert.Equal(t, http.StatusInternalServerError, a.status)
		assert.NotContains(t, a.body, "secret")
	}
}

func TestWriteErrorAsksForARetryWhenTheStoreIsUnavailable(t *testing.T) {
	a := get(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ratelimit.WriteError(w, r, fmt.Errorf("secret: %w", ratelimit.ErrUnavailable))
	}))
	assert.Equal(t, http.StatusServiceUnavailable, a.status)
	assert.Equal(t, "1", a.header.Get("Retry-After"))
	assert.NotContains(t, a.body, "secret")
}

// withheld sends the start of a request, and returns the response that comes without the rest.
func withheld(t *testing.T, srv *httptest.Server, start string) func() *http.Response {
	t.Helper()
	conn, err := net.Dial("tcp", srv.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: x\r\n"+start)
	require.NoError(t, err)
	return func() *http.Response {
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp
	}
}

func TestARefusalDoesNotWaitForABodyThatIsWithheld(t *testing.T) {
	for name, between := range layers(t) {
		if strings.Contains(name, "Proxy") {
			continue
		}
		srv := listening(t, between(newRig(t).limiting("b", ratelimit.PerDay(0))(ok)))
		for _, start := range []string{
			"Content-Length: 100\r\n\r\nshort",
			"Content-Length: 10000000\r\n\r\nshort",
			"Transfer-Encoding: chunked\r\n\r\n5\r\nshort\r\n",
			"Content-Length: 100\r\nExpect: 100-continue\r\n\r\n",
		} {
			resp := withheld(t, srv, start)()
			assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode, name)
			assert.True(t, resp.Close, name)
		}
	}
}

// A read that has timed out cancels the context of every later request on its connection.
func TestAConnectionWhoseBodyCameLateIsClosedThoughThe401BecomesA429(t *testing.T) {
	g := newRig(t)
	h := g.CountUnauthorized(g.Bucket("b", ratelimit.PerDay(0)).By(everyone))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ratelimit.WriteError(w, r, &ratelimit.RequestError{Status: http.StatusUnauthorized})
	}))
	srv := listening(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(r.Context())
		r.Body = io.NopCloser(iotest.TimeoutReader(iotest.OneByteReader(r.Body))) // fails once, and then gives the rest
		h.ServeHTTP(w, r)
	}))
	resp := withheld(t, srv, "Content-Length: 4\r\n\r\nbody")()
	assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
	assert.True(t, resp.Close)
}

func TestAnOrdinaryRefusalKeepsTheConnection(t *testing.T) {
	refusing := newRig(t).limiting("b", ratelimit.PerDay(0))(ok)
	for _, c := range []struct{ layer, body string }{{"nothing", ""}, {"nothing", "{}"}, {"TimeoutHandler", "{}"}, {"a writer with no Unwrap", "{}"}} {
		srv, body := listening(t, layers(t)[c.layer](refusing)), c.body
		reused := 0
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(c httptrace.GotConnInfo) {
			if c.Reused {
				reused++
			}
		}})
		for range 50 {
			require.Equal(t, http.StatusTooManyRequests, fetch(t, srv, request("POST /", body).WithContext(ctx)).status)
		}
		assert.Greater(t, reused, 40, c) // a stalled machine may make a body late
	}
}

func TestDecideAnswersAsAdmitDoesAndGivesTheDecision(t *testing.T) {
	g := newRig(t, ratelimit.WithExemptRoutes("/free"))
	k := g.Bucket("tokens", ratelimit.PerMinute(60)).For("k")
	decide := func(line string, draw ratelimit.Draw) (d ratelimit.Decision, a answer) {
		a = serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { d = g.Decide(w, r, draw) }), request(line, ""))
		return d, a
	}
	admitted, a := decide("GET /", k.Cost(50))
	a.shows(t, "60", "10", "50")

	d, a := decide("GET /", k.Cost(50))
	assert.Equal(t, []any{false, 40 * time.Second, 429}, []any{d.Allowed, d.RetryAfter, a.status})
	d, a = decide("GET /", k.Cost(-1))
	assert.Equal(t, []any{ratelimit.Decision{}, 500}, []any{d, a.status})
	d, _ = decide("GET /free", k.Cost(50))
	assert.True(t, d.Allowed)

	require.NoError(t, g.Refund(t.Context(), d, k.Cost(5)))
	require.NoError(t, g.Refund(t.Context(), admitted, k.Cost(20)))
	assert.Equal(t, 30, g.left(k))
}
