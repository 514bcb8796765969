package client_test

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/client"
)

func TestARefusedCallIsRepeatedAfterRetryAfter(t *testing.T) {
	// Fake time starts at midnight on 1 January 2000.
	for name, headers := range map[string][]string{
		"seconds":                   {"Retry-After: 60"},
		"spaces and zeros":          {"Retry-After:  060 "},
		"the longest of several":    {"Retry-After: 1", "Retry-After: 60", "Retry-After: soon"},
		"a date":                    {"Retry-After: Sat, 01 Jan 2000 00:01:00 GMT"},
		"an obsolete date":          {"Retry-After: Sat Jan  1 00:01:00 2000"},
		"a date on a skewed clock":  {"Retry-After: Fri, 31 Dec 1999 12:01:00 GMT", "Date: Fri, 31 Dec 1999 12:00:00 GMT"},
		"beside a malformed policy": {"Retry-After: 60", `RateLimit-Policy: "send;q=`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				serve(&tr, script(answer(429, headers...)))
				got := call(&tr, request("POST /send hello"))
				assert.Equal(t, 200, got.status)
				waited(t, time.Minute, got.took)
			})
		})
	}
}

func TestARefusalWithNoUsableTimeBacksOff(t *testing.T) {
	for _, value := range []string{"", "0", "-5", "1.", "1.5.0", "NaN", "1e3", "soon", "Fri, 31 Dec 1999 00:00:00 GMT"} {
		t.Run(value, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				serve(&tr, script(answer(429, "Retry-After: "+value)))
				got := call(&tr, request("GET /"))
				assert.Equal(t, 200, got.status)
				assert.GreaterOrEqual(t, got.took, second/4)
				assert.Less(t, got.took, 3*second/2)
			})
		})
	}
}

func TestAnAbsurdWaitIsNeitherSatThroughNorCutShort(t *testing.T) {
	for _, value := range []string{"90000", "9223372037", "18446744074", strings.Repeat("9", 40), "Fri, 31 Dec 9999 00:00:00 GMT"} {
		t.Run(value, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				s := serve(&tr, script(answer(429, "Retry-After: "+value)))
				assert.Equal(t, outcome{status: 429, body: "Too Many Requests"}, call(&tr, request("GET /")))
				waited(t, 24*time.Hour, notSent(t, call(&tr, request("GET /"))))
				assert.Len(t, s.seen(), 1)

				time.Sleep(24 * time.Hour)
				assert.Equal(t, outcome{status: 200}, call(&tr, request("GET /")))
			})
		})
	}
}

func TestALongMaxWaitIsWaitedInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{MaxWait: 100 * time.Hour}
		serve(&tr, script(answer(429, "Retry-After: 172800")))
		waited(t, 48*time.Hour, call(&tr, request("GET /")).took)
	})
}

func TestPausedCallsComeBackSpreadOverASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{MaxAttempts: 1}
		s := serve(&tr, script(answer(429, "Retry-After: 5")))
		call(&tr, request("GET /"))
		var wg sync.WaitGroup
		for range 500 {
			wg.Go(func() { waited(t, 5*second, call(&tr, request("GET /")).took) })
		}
		wg.Wait()
		tenths := map[time.Duration]bool{}
		for _, a := range s.seen()[1:] {
			tenths[a.at.Truncate(second/10)] = true
		}
		assert.Len(t, tenths, 10)
	})
}

func TestServerErrorsBackOffExponentiallyAndEndInTheLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := client.Transport{MaxAttempts: 100}
		s := serve(&tr, answer(502))
		got := call(&tr, request("GET /"))
		assert.Equal(t, "Bad Gateway", got.body)

		seen, span, gaps := s.seen(), second/2, map[time.Duration]bool{}
		require.Len(t, seen, 100)
		for i, a := range seen[1:] {
			gap := a.at - seen[i].at
			assert.GreaterOrEqual(t, gap, span/2)
			assert.Less(t, gap, span)
			gaps[gap], span = true, min(2*span, 32*second)
		}
		assert.Greater(t, len(gaps), 90, "jitter")
	})
}

func TestRetryAfterOnA503DelaysThatCallAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		serve(&tr, script(answer(503, "Retry-After: 20")))
		var wg sync.WaitGroup
		wg.Go(func() { waited(t, 20*second, call(&tr, request("GET /")).took) })
		synctest.Wait()
		assert.Equal(t, outcome{status: 200}, call(&tr, request("GET /")))
		wg.Wait()
	})
}

func TestACallIsRepeatedOnlyWhenThatIsSafe(t *testing.T) {
	var (
		refused = &net.OpError{Op: "dial", Err: errors.New("refused")}
		noHost  = &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
		reset   = &net.OpError{Op: "read", Err: errors.New("reset")}
		keyed   = "Idempotency-Key: mine"
	)
	stream := func(req *http.Request) *http.Request { req.GetBody = nil; return req }
	for name, c := range map[string]struct {
		req      *http.Request
		status   int
		err      error
		trust    bool
		attempts int
	}{
		"POST, 429":                 {req: request("POST / x"), status: 429, attempts: 5},
		"POST, 500":                 {req: request("POST / x"), status: 500, attempts: 1},
		"PATCH, 503":                {req: request("PATCH / x"), status: 503, attempts: 1},
		"POST, reset":               {req: request("POST / x"), err: reset, attempts: 1},
		"POST, no connection":       {req: request("POST / x"), err: refused, attempts: 5},
		"keyed POST, 500":           {req: request("POST / x", keyed), status: 500, attempts: 5},
		"keyed POST, reset":         {req: request("POST / x", keyed), err: reset, attempts: 5},
		"POST with blank key, 500":  {req: request("POST / x", "Idempotency-Key: "), status: 500, attempts: 1},
		"trusted POST, 500":         {req: request("POST / x"), trust: true, status: 500, attempts: 5},
		"PUT, 500":                  {req: request("PUT / x"), status: 500, attempts: 5},
		"DELETE, EOF":               {req: request("DELETE /"), err: io.EOF, attempts: 5},
		"streamed PUT, 429":         {req: stream(request("PUT / x")), status: 429, attempts: 1},
		"POST without a body, 429":  {req: stream(request("POST /")), status: 429, attempts: 5},
		"GET, 404":                  {req: request("GET /"), status: 404, attempts: 1},
		"GET, 501":                  {req: request("GET /"), status: 501, attempts: 1},
		"GET, no such host":         {req: request("GET /"), err: noHost, attempts: 1},
		"GET, unknown certificates": {req: request("GET /"), err: x509.UnknownAuthorityError{}, attempts: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				tr := client.Transport{TrustAddedKeys: c.trust, Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
					if attempts++; c.err != nil {
						return nil, c.err
					}
					return &http.Response{StatusCode: c.status, Body: http.NoBody}, nil
				})}
				got := call(&tr, c.req)
				assert.Equal(t, c.attempts, attempts)
				assert.Equal(t, c.status, got.status)
				assert.Equal(t, c.err, got.err)
			})
		})
	}
}

func TestEveryAttemptCarriesTheSameKeyAndBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		s := serve(&tr, script(answer(429), answer(200), answer(429)))
		call(&tr, request("POST / first"))
		own := request("POST / second")
		own.Header["IDEMPOTENCY-KEY"] = []string{"mine"}
		call(&tr, own)
		call(&tr, request("POST / third"))
		call(&tr, request("GET /"))

		var got []string
		seen := s.seen()
		for _, a := range seen {
			got = append(got, a.body+" "+a.key)
		}
		added, other := seen[0].key, seen[4].key
		assert.Equal(t, []string{"first " + added, "first " + added, "second mine", "second mine", "third " + other, " "}, got)
		assert.Len(t, added, 26)
		assert.NotEqual(t, added, other)
	})
}

func TestTheCallersRequestIsLeftAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		serve(&tr, script(answer(429), answer(200), answer(429)))
		for _, req := range []*http.Request{request("POST / x"), request("PUT / x")} {
			body := &watchedBody{Reader: req.Body}
			req.Body = body
			assert.Equal(t, 200, call(&tr, req).status)
			assert.Same(t, body, req.Body)
			assert.Equal(t, http.Header{"Authorization": {"one"}}, req.Header)
		}
	})
}

type watchedBody struct {
	io.Reader
	closed bool
}

func (b *watchedBody) Close() error { b.closed = true; return nil }

func TestAWaitThatWouldOutlastTheDeadlineIsNotStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		serve(&tr, answer(429, "Retry-After: 10"))
		ctx, cancel := context.WithTimeout(t.Context(), 10*second)
		defer cancel()
		assert.Equal(t, outcome{status: 429, body: "Too Many Requests"}, call(&tr, request("PUT / x").WithContext(ctx)))

		req, body := request("PUT / x").WithContext(ctx), &watchedBody{}
		req.Body = body
		waited(t, 10*second, notSent(t, call(&tr, req)))
		assert.True(t, body.closed)

		_, err := (&http.Client{Transport: &tr, Timeout: 5 * second}).Do(request("PUT / x"))
		assert.ErrorContains(t, err, "call not sent: the rate limit needs a wait of 1")
	})
}

func TestCancellingEndsAWaitAndClosesTheResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := &watchedBody{}
		tr := client.Transport{Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"30"}}, Body: body}, nil
		})}
		for range 2 { // refused, then paused
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(second, cancel)
			assert.Equal(t, outcome{err: context.Canceled, took: second}, call(&tr, request("GET /").WithContext(ctx)))
		}
		assert.True(t, body.closed)
	})
}

func TestTheLastResponseIsWholeWhenACallGivesUpAfterAWait(t *testing.T) {
	for name, headers := range map[string][]string{"buffered": {"Content-Length: 17"}, "of unknown length": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tr client.Transport
				serve(&tr, answer(429, append(headers, "Retry-After: 1")...))
				req := request("PUT / x")
				req.GetBody = func() (io.ReadCloser, error) { return nil, io.ErrClosedPipe }
				got := call(&tr, req)
				assert.Equal(t, "Too Many Requests", got.body)
				waited(t, second, got.took)
			})
		})
	}
}

func TestARetryObeysAPauseThatBeganWhileItWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tr client.Transport
		s := serve(&tr, script(answer(500), answer(429, "Retry-After: 3600")))
		var wg sync.WaitGroup
		wg.Go(func() { assert.Equal(t, "Internal Server Error", call(&tr, request("GET /")).body) })
		synctest.Wait()
		call(&tr, request("GET /"))
		wg.Wait()
		assert.Len(t, s.seen(), 2)
	})
}

func TestOverASocketARetryReusesItsConnection(t *testing.T) {
	var connections atomic.Int32
	srv := httptest.NewUnstartedServer(script(answer(500), func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	srv.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	srv.Start()
	defer srv.Close()

	tr := &client.Transport{Base: srv.Client().Transport, MaxWait: time.Millisecond}
	assert.Equal(t, "hello", call(tr, request("PUT "+srv.URL+" hello")).body)
	assert.EqualValues(t, 1, connections.Load())

	(&http.Client{Transport: tr}).CloseIdleConnections()
	call(tr, request("GET "+srv.URL))
	assert.EqualValues(t, 2, connections.Load())
}

func TestOverASocketAnAddedKeyDoesNotMakeNetHTTPRepeatASend(t *testing.T) {
	for trust, attempts := range map[bool]int{false: 1, true: 2} {
		keys := make(chan string, 5)
		note := func(_ http.ResponseWriter, r *http.Request) { keys <- r.Header.Get("Idempotency-Key") }
		hangUp := func(w http.ResponseWriter, r *http.Request) { note(w, r); panic(http.ErrAbortHandler) }
		srv := httptest.NewServer(script(answer(200), hangUp, note))
		tr := &client.Transport{Base: srv.Client().Transport, TrustAddedKeys: trust, MaxWait: time.Millisecond}

		call(tr, request("GET "+srv.URL)) // net/http repeats only on a reused connection
		got := call(tr, request("POST "+srv.URL+" hello"))
		srv.Close()
		assert.Equal(t, trust, got.err == nil)
		require.Len(t, keys, attempts)
		assert.NotEmpty(t, <-keys)
	}
}

func TestAFractionOfASecondInRetryAfterCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 { // jitter could hide a lost half second in one try
			var tr client.Transport
			serve(&tr, script(answer(429, "Retry-After: 12.5")))
			waited(t, 12*second+second/2, call(&tr, request("GET /")).took)
		}
	})
}

// stalling answers the first call with a 429 whose body is whatever is written to the pipe, and the second with 200.
func stalling() (http.RoundTripper, *io.PipeWriter) {
	body, pipe := io.Pipe()
	answers := []*http.Response{
		{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"2"}}, ContentLength: 4, Body: body},
		{StatusCode: http.StatusOK, Body: http.NoBody},
	}
	return roundTripFunc(func(*http.Request) (*http.Response, error) {
		resp := answers[0]
		answers = answers[1:]
		return resp, nil
	}), pipe
}

func TestARetryDoesNotWaitForABodyThatStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, pipe := stalling()
		defer time.AfterFunc(time.Hour, func() { pipe.Close() }).Stop()
		got := call(&client.Transport{Base: base}, request("GET /"))
		assert.Equal(t, 200, got.status)
		waited(t, 2*second, got.took)
	})
}

func TestASlowBodyIsWholeWhenACallGivesUpAfterAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, pipe := stalling()
		go func() {
			_, _ = io.WriteString(pipe, "sl")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(pipe, "ow")
			pipe.Close()
		}()
		req := request("PUT / x")
		req.GetBody = func() (io.ReadCloser, error) { return nil, io.ErrClosedPipe }
		assert.Equal(t, outcome{status: 429, body: "slow", took: time.Minute}, call(&client.Transport{Base: base}, req))
	})
}
