package compat

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/benbjohnson/clock"
	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// A guard is one of the library's kinds of middleware.
type guard struct {
	wrap      func(http.Handler) http.Handler
	remaining string // what the first success reports; empty if it carries no headers
}

func newGuards() map[string]guard {
	l, five := stillLimiter(), ratelimit.PerMinute(5)
	byIP := func(name string) ratelimit.Rule { return l.Bucket(name, five).By(l.ClientIP) }
	guards := []guard{
		{ratelimit.PerIP(five, ratelimit.WithClock(clock.NewMock())), "4"},
		{l.Middleware(byIP("calls")), "4"},
		{l.CountUnauthorized(byIP("denials")), ""},
		{l.CountAttempts(byIP("attempts")), "4"},
		{l.Enforce(ratelimit.DefaultPolicy(authenticate)).Handler, "39"},
	}
	stacked := func(h http.Handler) http.Handler {
		for _, g := range guards {
			h = g.wrap(h)
		}
		return h
	}
	return map[string]guard{
		"PerIP": guards[0], "Middleware": guards[1], "CountUnauthorized": guards[2],
		"CountAttempts": guards[3], "Enforcer": guards[4], "stacked": {stacked, "4"},
	}
}

func behindEachGuard(t *testing.T, test func(*testing.T, guard)) {
	t.Helper()
	for name := range newGuards() {
		t.Run(name, func(t *testing.T) { test(t, newGuards()[name]) })
	}
}

func (g guard) assertHeaders(t *testing.T, h http.Header) {
	t.Helper()
	if g.remaining == "" {
		assert.Empty(t, h.Values("RateLimit-Remaining"))
	} else {
		assertOneSet(t, h, g.remaining)
	}
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return // Accept has answered
	}
	defer conn.CloseNow() //nolint:errcheck // the client checks how it ended
	for {
		kind, message, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}

// chat talks to an echoSocket, and returns the headers of the handshake.
func chat(t *testing.T, url string) http.Header {
	t.Helper()
	ctx := deadline(t)
	conn, res, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPHeader: bearer(goodKey)})
	require.NoError(t, err)
	for i := range 10 { // more than the limit, since only the handshake counts
		require.NoError(t, conn.Write(ctx, websocket.MessageText, []byte(strconv.Itoa(i))))
		_, echoed, err := conn.Read(ctx)
		require.NoError(t, err)
		assert.Equal(t, strconv.Itoa(i), string(echoed))
	}
	require.NoError(t, conn.Close(websocket.StatusNormalClosure, ""))
	return res.Header
}

func proxyTo(t *testing.T, h http.Handler) http.Handler {
	t.Helper()
	upstream, err := url.Parse(serve(t, h).URL)
	require.NoError(t, err)
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }}
}

func TestAWebSocketUpgrades(t *testing.T) {
	behindEachGuard(t, func(t *testing.T, g guard) {
		g.assertHeaders(t, chat(t, serve(t, g.wrap(http.HandlerFunc(echoSocket))).URL))
	})
}

func TestAWebSocketUpgradesThroughAReverseProxy(t *testing.T) {
	behindEachGuard(t, func(t *testing.T, g guard) {
		g.assertHeaders(t, chat(t, serve(t, g.wrap(proxyTo(t, http.HandlerFunc(echoSocket)))).URL))
	})
}

func TestAProxiedHandshakeReportsAStricterUpstreamOnce(t *testing.T) {
	behindEachGuard(t, func(t *testing.T, g guard) {
		upstream := ratelimit.PerIP(ratelimit.PerMinute(2), ratelimit.WithClock(clock.NewMock()))(http.HandlerFunc(echoSocket))
		assertOneSet(t, chat(t, serve(t, g.wrap(proxyTo(t, upstream))).URL), "1")
	})
}

func TestARefusedHandshakeIsAPlain429(t *testing.T) {
	s := serve(t, ratelimit.PerIP(ratelimit.PerMinute(1), ratelimit.WithClock(clock.NewMock()))(http.HandlerFunc(echoSocket)))
	chat(t, s.URL)

	_, res, err := websocket.Dial(deadline(t), s.URL, nil)
	require.Error(t, err)
	assert.Equal(t, http.StatusTooManyRequests, res.StatusCode)
	assert.Equal(t, "60", res.Header.Get("Retry-After"))
}

// An eventStream serves what it is sent as server-sent events, until it is closed.
type eventStream chan string

func (s eventStream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.WriteHeader(http.StatusOK)
	for {
		w.(http.Flusher).Flush()
		select {
		case event, more := <-s:
			if !more {
				return
			}
			fmt.Fprintf(w, "data: %s\n\n", event)
		case <-r.Context().Done():
			return
		}
	}
}

// follow reads each event before it sends the next, so it fails on any buffering.
func (s eventStream) follow(t *testing.T, c *http.Client, url string) *http.Response {
	t.Helper()
	res := open(t, c, url, bearer(goodKey))
	require.Equal(t, http.StatusOK, res.StatusCode)
	lines := bufio.NewScanner(res.Body)
	for _, event := range []string{"one", "two", "three"} {
		s <- event
		for _, want := range []string{"data: " + event, ""} {
			require.True(t, lines.Scan(), lines.Err())
			assert.Equal(t, want, lines.Text())
		}
	}
	close(s)
	assert.False(t, lines.Scan())
	assert.NoError(t, lines.Err())
	return res
}

func serveHTTP2(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	s := httptest.NewUnstartedServer(h)
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func TestServerSentEventsArriveOneByOne(t *testing.T) {
	for major, serve := range map[int]func(*testing.T, http.Handler) *httptest.Server{1: serve, 2: serveHTTP2} {
		t.Run("HTTP"+strconv.Itoa(major), func(t *testing.T) {
			behindEachGuard(t, func(t *testing.T, g guard) {
				events := make(eventStream)
				s := serve(t, g.wrap(events))
				res := events.follow(t, s.Client(), s.URL)
				assert.Equal(t, major, res.ProtoMajor)
				g.assertHeaders(t, res.Header)
			})
		})
	}
}

func TestHTTP2CarriesAnUploadAndTrailers(t *testing.T) {
	behindEachGuard(t, func(t *testing.T, g guard) {
		s := serveHTTP2(t, g.wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, canHijack := w.(http.Hijacker)
			assert.False(t, canHijack, "HTTP/2 has no connection to give")
			w.Header().Set("Trailer", "Received")
			n, _ := io.Copy(w, r.Body)
			w.Header().Set("Received", strconv.FormatInt(n, 10))
		})))
		upload := `{"text":"` + strings.Repeat("x", 100_000) + `"}`
		req, err := http.NewRequestWithContext(deadline(t), http.MethodPost, s.URL, strings.NewReader(upload))
		require.NoError(t, err)
		req.Header = bearer(goodKey)

		res, err := s.Client().Do(req)
		require.NoError(t, err)
		echoed, err := io.ReadAll(res.Body)
		require.NoError(t, err)

		assert.Equal(t, 2, res.ProtoMajor)
		assert.Equal(t, upload, string(echoed))
		assert.Equal(t, strconv.Itoa(len(upload)), res.Trailer.Get("Received"))
	})
}

func TestHTTP2KeepsItsConnectionAcrossRefusals(t *testing.T) {
	l, p := stillLimiter(), ratelimit.DefaultPolicy(authenticate)
	p.Anonymous = ratelimit.PerMinute(1)
	s := serveHTTP2(t, l.Enforce(p).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Proto+" from "+r.RemoteAddr)
	})))

	before := get(t, s.Client(), s.URL, bearer(goodKey)).body
	assert.Equal(t, http.StatusUnauthorized, get(t, s.Client(), s.URL, bearer("wrong")).status)
	assert.Equal(t, http.StatusTooManyRequests, get(t, s.Client(), s.URL, bearer("wrong")).status)

	assert.Contains(t, before, "HTTP/2.0 from ")
	assert.Equal(t, before, get(t, s.Client(), s.URL, bearer(goodKey)).body)
}

// A fileListener counts the bytes that its connections send straight from a file.
type fileListener struct {
	net.Listener
	sent *atomic.Int64
}

func (l fileListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return fileConn{conn.(*net.TCPConn), l.sent}, nil
}

type fileConn struct {
	*net.TCPConn
	sent *atomic.Int64
}

// ReadFrom applies package net's condition for sendfile: a descriptor, under at
// most one LimitedReader.
func (c fileConn) ReadFrom(src io.Reader) (int64, error) {
	inner := src
	if limited, ok := src.(*io.LimitedReader); ok {
		inner = limited.R
	}
	n, err := c.TCPConn.ReadFrom(src)
	if _, ok := inner.(syscall.Conn); ok {
		c.sent.Add(n)
	}
	return n, err
}

func TestTheConnectionGetsTheFileForSendfile(t *testing.T) {
	content, path := strings.Repeat("0123456789abcdef", 1<<16), filepath.Join(t.TempDir(), "video.bin")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))

	for name, send := range map[string]http.HandlerFunc{
		"ServeFile": func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) },
		"Copy": func(w http.ResponseWriter, _ *http.Request) {
			if f, err := os.Open(path); assert.NoError(t, err) {
				defer f.Close()
				w.Header().Set("Content-Length", strconv.Itoa(len(content)))
				_, _ = io.Copy(w, f)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			behindEachGuard(t, func(t *testing.T, g guard) {
				var sent atomic.Int64
				s := httptest.NewUnstartedServer(g.wrap(send))
				s.Listener = fileListener{s.Listener, &sent}
				s.Start()
				defer s.Close()

				got := get(t, s.Client(), s.URL, bearer(goodKey))
				s.Close() // waits for the handler

				require.Len(t, got.body, len(content))
				assert.Zero(t, strings.Compare(content, got.body), "the body differs from the file")
				g.assertHeaders(t, got.header)
				// The start is copied, to detect its type: 512 bytes by the library, and 512 by net/http.
				assert.GreaterOrEqual(t, sent.Load(), int64(len(content)-1024))
			})
		})
	}
}
