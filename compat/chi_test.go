package compat

import (
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
)

func chiApp(a *app) http.Handler {
	enforcer, logger := a.enforcer, middleware.RequestLogger(chiLog(a.logged))

	r := chi.NewRouter()
	r.Use(logger)
	r.Get("/healthz", health)
	api := chi.NewRouter()
	api.Use(enforcer.Handler)
	r.Mount("/api", api)

	for path, h := range a.plainRoutes() {
		api.Get(path, h)
	}
	api.With(a.countAttempts).Get("/login", login)
	return r
}

// A chiLog receives the statuses that chi's logger sees.
type chiLog chan<- logLine

func (l chiLog) NewLogEntry(*http.Request) middleware.LogEntry { return l }
func (l chiLog) Write(status, _ int, _ http.Header, _ time.Duration, _ any) {
	l <- logLine{status: status}
}
func (chiLog) Panic(any, []byte) {}
