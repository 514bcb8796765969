package client_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/client"
)

const second = time.Second

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// An arrival is one attempt as the server saw it.
type arrival struct {
	at        time.Duration
	key, body string
	status    int
}

// A server runs a handler in process, in fake time, and notes what arrives.
type server struct {
	handler http.Handler
	latency func() time.Duration // each way
	start   time.Time

	mu       sync.Mutex
	arrivals []arrival
}

// serve makes a server for h the Base of tr.
func serve(tr *client.Transport, h http.Handler) *server {
	s := &server{handler: h, latency: func() time.Duration { return 0 }, start: time.Now()}
	tr.Base = s
	return s
}

func (s *server) RoundTrip(out *http.Request) (*http.Response, error) {
	var body []byte
	if out.Body != nil {
		body, _ = io.ReadAll(out.Body)
		out.Body.Close()
	}
	in := httptest.NewRequest(out.Method, out.URL.String(), strings.NewReader(string(body)))
	for name, values := range out.Header {
		in.Header[http.CanonicalHeaderKey(name)] = values
	}
	time.Sleep(s.latency())
	at := time.Since(s.start)
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, in)

	s.mu.Lock()
	s.arrivals = append(s.arrivals, arrival{at, in.Header.Get("Idempotency-Key"), string(body), w.Code})
	s.mu.Unlock()
	time.Sleep(s.latency())
	return w.Result(), nil
}

func (s *server) seen() []arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.arrivals)
}

func (s *server) refusals() int {
	return len(slices.DeleteFunc(s.seen(), func(a arrival) bool { return a.status != http.StatusTooManyRequests }))
}

// answer responds with a status, its text as the body, and "Name: value" headers.
func answer(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, h := range headers {
			name, value, _ := strings.Cut(h, ": ")
			w.Header().Add(name, value)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, http.StatusText(status))
	}
}

// script gives its answers in turn, and then 200.
func script(answers ...http.HandlerFunc) http.HandlerFunc {
	queue := make(chan http.HandlerFunc, len(answers))
	for _, a := range answers {
		queue <- a
	}
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case a := <-queue:
			a(w, r)
		default:
		}
	}
}

// request builds "METHOD url body" with the API key "one". A bare path is on api.test.
func request(line string, headers ...string) *http.Request {
	method, rest, _ := strings.Cut(line, " ")
	url, body, _ := strings.Cut(rest, " ")
	if strings.HasPrefix(url, "/") {
		url = "http://api.test" + url
	}
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	req.Header.Set("Authorization", "one")
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		req.Header.Set(name, value)
	}
	return req
}

// An outcome is how a call ended.
type outcome struct {
	status int
	body   string
	err    error
	took   time.Duration
}

func call(tr http.RoundTripper, req *http.Request) outcome {
	start := time.Now()
	resp, err := tr.RoundTrip(req)
	if err != nil {
		return outcome{err: err, took: time.Since(start)}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return outcome{resp.StatusCode, string(body), err, time.Since(start)}
}

// waited asserts that got is want plus at most a second of jitter.
func waited(t *testing.T, want, got time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, got, want)
	assert.Less(t, got, want+second)
}

// notSent asserts that a call gave up at once, and returns the wait that it declined.
func notSent(t *testing.T, got outcome) time.Duration {
	t.Helper()
	var wait *client.WaitError
	require.ErrorAs(t, got.err, &wait)
	assert.Zero(t, got.took)
	return wait.Wait
}
