package compat

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rs/cors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// page calls the API in its query, and shows a line of what it can read of each answer.
const page = `<!doctype html>
<pre id="out"></pre>
<script type="module">
const api = new URLSearchParams(location.search).get("api")
const names = ["RateLimit-Policy", "RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset",
	"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "Retry-After", "Not-Exposed"]
for (const key of ["key-1", "key-1", "key-1", "wrong", "wrong"]) {
	try {
		const res = await fetch(api, {
			method: "POST",
			headers: {"Authorization": "Bearer " + key, "Content-Type": "application/json"},
			body: "{}",
		})
		out.append([res.status, ...names.map(name => res.headers.get(name) ?? "-"), await res.text()].join(" | ").trim() + "\n")
	} catch (err) {
		out.append(err + "\n")
	}
}
</script>`

// browse returns the page at url once its scripts have run in a headless Chromium.
func browse(t *testing.T, url string) string {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
		"--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(),
		"--virtual-time-budget=10000", // which does not run while a fetch is under way
		"--dump-dom", url,
	}
	if os.Geteuid() == 0 { // Chromium has no sandbox for root
		args = append(args, "--no-sandbox")
	}
	return run(t, program(t, "chromium"), args...)
}

// withCORS lets pages on origin call limited, a handler that is already behind the middleware of l.
func withCORS(origin string, l *ratelimit.Limiter, limited http.Handler) http.Handler {
	return cors.New(cors.Options{
		AllowedOrigins: []string{origin},
		AllowedHeaders: []string{"Authorization", "Content-Type", "Idempotency-Key"},
		ExposedHeaders: l.HeaderNames(),
	}).Handler(limited)
}

func TestAPageOnAnotherOriginReadsTheHeadersAndPaysNothingForPreflights(t *testing.T) {
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, page) }))
	l, p := stillLimiter(), ratelimit.DefaultPolicy(authenticate)
	p.Send, p.Anonymous = ratelimit.PerMinute(2), ratelimit.PerMinute(1)
	enforcer := l.Enforce(p)
	handler := withCORS(site.URL, l, enforcer.Handler(http.HandlerFunc(health)))
	var preflights atomic.Int64
	api := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodOptions {
			preflights.Add(1)
			w.Header().Set("Access-Control-Max-Age", "0") // one for each call
		}
		w.Header().Set("Not-Exposed", "the browser hides this")
		handler.ServeHTTP(w, r)
	}))

	_, shown, _ := strings.Cut(browse(t, site.URL+"/?api="+api.URL), `<pre id="out">`)
	shown, _, _ = strings.Cut(shown, "\n</pre>")

	const send, anonymous = `6000;w=60;burst=6000;name="ip", 2;w=60;burst=2;name="send"`, `1;w=60;burst=1;name="anonymous"`
	assert.Equal(t, []string{
		`200 | ` + send + ` | 2 | 1 | 30 | 2 | 1 | 30 | - | - | ok`,
		`200 | ` + send + ` | 2 | 0 | 60 | 2 | 0 | 60 | - | - | ok`,
		`429 | ` + send + ` | 2 | 0 | 60 | 2 | 0 | 30 | 30 | - | {"message":"Too many requests. Retry after 30 seconds."}`,
		`401 | ` + anonymous + ` | 1 | 0 | 60 | 1 | 0 | 60 | - | - | {"message":"The API key is missing or wrong."}`,
		`429 | ` + anonymous + ` | 1 | 0 | 60 | 1 | 0 | 60 | 60 | - | {"message":"Too many requests. Retry after 60 seconds."}`,
	}, strings.Split(shown, "\n"))

	assert.EqualValues(t, 5, preflights.Load())
	ip, err := l.Peek(t.Context(), enforcer.IP.For("127.0.0.1"))
	require.NoError(t, err)
	assert.Equal(t, 6000-3, ip.Remaining)
	assert.Zero(t, enforcer.Read.Len())
}
