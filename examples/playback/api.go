package main

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/metrics"
	"github.com/ratelimit/ratelimit/reuse"
)

// standardLimits are the ceilings of an organisation that has no override, by counter.
var standardLimits = map[string]ratelimit.Limit{
	"playback":  ratelimit.PerMinute(10_800),
	"catalog":   ratelimit.PerMinute(3000),
	"creatives": ratelimit.PerMinute(3000).FixedWindow(),
	"videos":    ratelimit.PerMinute(600).FixedWindow(),
	"video":     ratelimit.PerMinute(3000).FixedWindow(),
	"config":    ratelimit.PerMinute(600).FixedWindow(),
}

type api struct {
	http.Handler
	limiter  *ratelimit.Limiter
	counters map[string]*ratelimit.Bucket // each is keyed by organisation
	tickets  *reuse.Cache[ticket]
}

// newAPI returns the API. If store is not nil, servers share counts and tickets through it.
func newAPI(store ratelimit.Store, log *slog.Logger) *api {
	registry := prometheus.NewRegistry()
	opts := []ratelimit.Option{
		ratelimit.WithHeaders(ratelimit.HeadersOnRefusal),
		ratelimit.WithRefusal(ratelimit.FlatRefusal),
		ratelimit.WithLogger(log),
		ratelimit.WithAlert(time.Minute, func(e ratelimit.Event) {
			// The key is an organisation's name, which is no secret.
			log.Warn("an organisation has reached its ceiling", "organisation", e.Key()[0], "counter", e.Bucket.Name(), "reason", e.Reason)
		}),
		metrics.Register(registry),
	}
	reuseOpts := []reuse.Option{reuse.WithMaxValues(1_000_000), reuse.WithLogger(log)}
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
		reuseOpts = append(reuseOpts, reuse.WithStore(store, "tickets"))
	}

	a := &api{
		limiter:  ratelimit.New(opts...),
		counters: map[string]*ratelimit.Bucket{},
		tickets:  reuse.New[ticket](minTicketLife, reuseOpts...),
	}
	for name, limit := range standardLimits {
		a.counters[name] = a.limiter.Bucket(name, limit)
	}
	mux := http.NewServeMux()
	mux.Handle("/", authenticate(a.routes()))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{})) // a real service keeps this off its public port
	a.Handler = mux
	return a
}

func (a *api) routes() http.Handler {
	counted := func(counter string, h http.HandlerFunc) http.Handler {
		return a.limiter.Middleware(a.counters[counter].By(organisationOf))(h)
	}
	return demo.Routes(map[string]http.Handler{
		"POST /api/delivery/v1/playback":      http.HandlerFunc(a.playback), // counts tickets, not requests
		"GET /api/delivery/v1/catalog":        counted("catalog", episodes.list),
		"GET /api/delivery/v1/creatives":      counted("creatives", creatives.list),
		"GET /api/delivery/v1/creatives/{id}": counted("creatives", creatives.get),
		"GET /api/delivery/v1/videos":         counted("videos", videos.list),
		"GET /api/delivery/v1/videos/{id}":    counted("video", videos.get),
		"GET /api/delivery/v1/config":         counted("config", a.config),
	}, writeError)
}

// config answers with the limits that apply to the caller's organisation.
func (a *api) config(w http.ResponseWriter, r *http.Request) {
	org, limits := organisationOf(r), map[string]ratelimit.Limit{}
	for name, counter := range a.counters {
		limits[name] = counter.Limit(org)
	}
	demo.WriteJSON(w, http.StatusOK, struct {
		Organisation string                     `json:"organisation"`
		Limits       map[string]ratelimit.Limit `json:"limits"`
	}{org, limits})
}
