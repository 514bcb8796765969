package compat

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// These handlers serve both http.ServeMux and chi.

func health(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

func (a *app) plainRoutes() map[string]http.HandlerFunc {
	l, exports := a.limiter, a.exports
	return map[string]http.HandlerFunc{
		"/caller": func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, callerKey(r)) },
		"/export": func(w http.ResponseWriter, r *http.Request) {
			if !l.Admit(w, r, exports.For(callerKey(r))) {
				return
			}
			_, _ = io.WriteString(w, "exported")
		},
		"/401/written": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, denied, http.StatusUnauthorized) },
		"/403/bare":    func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) },
		"/socket":      echoSocket,
		"/events":      a.events.ServeHTTP,
	}
}

// limitAPI limits each client address on the routes under /api/, and leaves the health check unlimited.
func limitAPI(l *ratelimit.Limiter, api, health http.Handler) http.Handler {
	perIP := l.Bucket("ip", ratelimit.PerMinute(600))
	limit := l.Middleware(perIP.By(l.ClientIP))

	mux := http.NewServeMux()
	mux.Handle("GET /healthz", health)
	mux.Handle("/api/", limit(api))
	return mux
}

func TestTheFirstRecipeLimitsOnlyTheAPI(t *testing.T) {
	h := limitAPI(stillLimiter(), http.HandlerFunc(health), http.HandlerFunc(health))
	for range 600 {
		require.HTTPSuccess(t, h.ServeHTTP, http.MethodGet, "/api/items", nil)
	}
	require.HTTPStatusCode(t, h.ServeHTTP, http.MethodGet, "/api/items", nil, http.StatusTooManyRequests)
	require.HTTPSuccess(t, h.ServeHTTP, http.MethodGet, "/healthz", nil)
}

func muxApp(a *app) http.Handler {
	enforcer, api := a.enforcer, http.NewServeMux()
	for path, h := range a.plainRoutes() {
		api.Handle("GET /api"+path, h)
	}
	api.Handle("GET /api/login", a.countAttempts(http.HandlerFunc(login)))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", health)
	mux.Handle("/api/", enforcer.Handler(api))
	return mux
}

func login(w http.ResponseWriter, r *http.Request) {
	if !knowsPassword(r) {
		http.Error(w, denied, http.StatusUnauthorized)
	}
}
