package compat

import (
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
)

func chiApp(a *app) http.Handler {
	limit, logger := a.enforcer.Handler, middleware.RequestLogger(chiLog(a.logged))

	r := chi.NewRouter()
	r.Use(logger)
	api := chi.NewRouter()
	api.Use(limit)
	r.Mount("/api", api)

	r.Get("/healthz", health)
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
