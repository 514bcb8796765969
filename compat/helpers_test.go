package compat

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// patience bounds each wait, so that a fault fails its test instead of hanging it.
const patience = time.Minute

func deadline(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// stillLimiter returns a limiter whose clock stands still.
func stillLimiter(opts ...ratelimit.Option) *ratelimit.Limiter {
	return ratelimit.New(append(opts, ratelimit.WithClock(clock.NewMock()))...)
}

const (
	goodKey   = "key-1"
	lockedKey = "key-2"
)

func authenticate(r *http.Request) (ratelimit.Caller, error) {
	switch r.Header.Get("Authorization") {
	case "Bearer " + goodKey:
		return ratelimit.Caller{Key: goodKey}, nil
	case "Bearer " + lockedKey:
		return ratelimit.Caller{}, ratelimit.ErrForbidden
	}
	return ratelimit.Caller{}, ratelimit.ErrUnauthorized
}

func bearer(key string) http.Header { return http.Header{"Authorization": {"Bearer " + key}} }

func serve(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

// open sends a GET, and returns the response with its body unread.
func open(t *testing.T, c *http.Client, url string, header http.Header) *http.Response {
	t.Helper()
	req, err := http.NewRequestWithContext(deadline(t), http.MethodGet, url, nil)
	require.NoError(t, err)
	req.Header = header
	res, err := c.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { res.Body.Close() })
	return res
}

type answer struct {
	status int
	header http.Header
	body   string
}

func get(t *testing.T, c *http.Client, url string, header http.Header) answer {
	t.Helper()
	res := open(t, c, url, header)
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return answer{res.StatusCode, res.Header, string(body)}
}

// assertOneSet checks that h has each header of the default style once, and that
// they report this many tokens left.
func assertOneSet(t *testing.T, h http.Header, remaining string) {
	t.Helper()
	for _, name := range []string{"RateLimit-Policy", "RateLimit-Limit", "RateLimit-Reset", "X-RateLimit-Limit", "X-RateLimit-Reset"} {
		assert.Len(t, h.Values(name), 1, name)
	}
	assert.Equal(t, []string{remaining}, h.Values("RateLimit-Remaining"))
	assert.Equal(t, []string{remaining}, h.Values("X-RateLimit-Remaining"))
}

// lacks ends a test that this machine cannot run.
func lacks(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("RATELIMIT_NO_SKIP") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// program returns the path of a program that the test needs.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		lacks(t, name+" is not on PATH; scripts/compat.sh installs it")
	}
	return path
}

// run runs a program to its end, and returns its standard output.
func run(t *testing.T, path string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(deadline(t), path, args...)
	cmd.Stderr, cmd.WaitDelay = &stderr, patience
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

func freeAddr(t *testing.T) string {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	return ln.Addr().String()
}

// start runs a server until the test ends, and returns once it listens on addr.
func start(t *testing.T, addr, path string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it was killed
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, patience, 10*time.Millisecond, "%s does not listen on %s", path, addr)
}
