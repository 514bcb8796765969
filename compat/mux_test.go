package compat

import (
	"io"
	"net/http"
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
