package ratelimit_test

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// noon is the start of a clock minute.
var noon = time.Unix(1_792_310_400, 0)

// A rig is a limiter on a fake clock, with its log.
type rig struct {
	*ratelimit.Limiter
	t     *testing.T
	clock *clock.Mock
	log   *logBuffer
}

func newRig(t *testing.T, opts ...ratelimit.Option) *rig {
	t.Helper()
	g := &rig{t: t, clock: clock.NewMock(), log: new(logBuffer)}
	g.clock.Set(noon)
	return g.another(opts...)
}

// another returns a second limiter on the same clock.
func (g *rig) another(opts ...ratelimit.Option) *rig {
	base := []ratelimit.Option{ratelimit.WithClock(g.clock), ratelimit.WithLogger(slog.New(slog.NewTextHandler(g.log, nil)))}
	return &rig{ratelimit.New(append(base, opts...)...), g.t, g.clock, g.log}
}

// limiting returns middleware for a new bucket in which all requests share a key.
func (g *rig) limiting(name string, limit ratelimit.Limit) func(http.Handler) http.Handler {
	return g.Middleware(g.Bucket(name, limit).By(everyone))
}

func (g *rig) take(draws ...ratelimit.Draw) ratelimit.Decision {
	g.t.Helper()
	d, err := g.Take(g.t.Context(), draws...)
	require.NoError(g.t, err)
	return d
}

func (g *rig) left(draw ratelimit.Draw) int {
	g.t.Helper()
	d, err := g.Peek(g.t.Context(), draw)
	require.NoError(g.t, err)
	return d.Remaining
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func (b *logBuffer) lines() int { return strings.Count(b.String(), "\n") }

func everyone(*http.Request) string { return "" }

// answering returns a handler that writes a status and a short body.
func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "handler")
	}
}

var ok = answering(http.StatusOK)

// request returns a request such as "POST /x", with headers given as "Name: value".
func request(line, body string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

// An answer is a response as a client got it.
type answer struct {
	status int
	header http.Header
	body   string
}

func serve(h http.Handler, r *http.Request) answer {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return answer{w.Code, w.Result().Header, w.Body.String()}
}

func get(h http.Handler) answer { return serve(h, request("GET /", "")) }

// statuses returns the statuses of n requests.
func statuses(n int, call func() answer) (got []int) {
	for range n {
		got = append(got, call().status)
	}
	return got
}

// listening serves h on a real socket.
func listening(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	srv := httptest.NewServer(h)
	t.Cleanup(srv.Close)
	return srv
}

// fetch sends r to a real server.
func fetch(t *testing.T, srv *httptest.Server, r *http.Request) answer {
	t.Helper()
	r.RequestURI, r.URL.Scheme, r.URL.Host = "", "http", srv.Listener.Addr().String()
	resp, err := srv.Client().Do(r)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return answer{resp.StatusCode, resp.Header, string(body)}
}

// limits returns the rate-limit headers, with repeated values joined by " | ".
func (a answer) limits() map[string]string {
	got := map[string]string{}
	for name, values := range a.header {
		if strings.Contains(name, "Ratelimit") || name == "Retry-After" {
			got[strings.Replace(name, "Ratelimit", "RateLimit", 1)] = strings.Join(values, " | ")
		}
	}
	return got
}

// shows checks the default headers, apart from the policy and the Unix time.
func (a answer) shows(t *testing.T, limit, remaining, reset string) {
	t.Helper()
	h := a.limits()
	assert.Equal(t, []string{limit, remaining, reset, limit, remaining}, []string{
		h["RateLimit-Limit"], h["RateLimit-Remaining"], h["RateLimit-Reset"], h["X-RateLimit-Limit"], h["X-RateLimit-Remaining"],
	})
	assert.Len(t, a.header["X-Ratelimit-Reset"], 1)
}

// buckets returns the names in RateLimit-Policy, with spaces between.
func (a answer) buckets() string {
	var names []string
	for item := range strings.SplitSeq(a.limits()["RateLimit-Policy"], ", ") {
		_, name, _ := strings.Cut(item, `name="`)
		names = append(names, strings.TrimSuffix(name, `"`))
	}
	return strings.Join(names, " ")
}

// panicOf returns what f panics with.
func panicOf(f func()) (message string) {
	defer func() {
		switch p := recover().(type) {
		case string:
			message = p
		case error:
			message = p.Error()
		}
	}()
	f()
	return ""
}
