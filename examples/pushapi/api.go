package main

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/reuse"
)

type api struct {
	http.Handler
	limiter  *ratelimit.Limiter
	receipts *reuse.Cache[receipt] // by app and Idempotency-Key
	records  records
}

// newAPI returns the API. If store is not nil, servers share counts and receipts through it.
func newAPI(store *redisstore.Store, opts ...ratelimit.Option) *api {
	var reuseOpts []reuse.Option
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
		reuseOpts = append(reuseOpts, reuse.WithStore(store, "receipts"))
	}
	a := &api{limiter: ratelimit.New(opts...), receipts: reuse.New[receipt](0, reuseOpts...)}
	routes := demo.Routes(map[string]http.Handler{
		"POST /api/v1/notifications":     http.HandlerFunc(a.post),
		"GET /api/v1/notifications/{id}": http.HandlerFunc(a.get),
	}, ratelimit.WriteError)
	a.Handler = a.limiter.Enforce(ratelimit.DefaultPolicy(a.authenticate)).Handler(routes)
	return a
}

func (a *api) post(w http.ResponseWriter, r *http.Request) {
	n, err := readNotification(r)
	if err != nil {
		ratelimit.WriteError(w, r, err)
		return
	}
	id, replayed, err := a.sendOnce(r, n)
	if err != nil {
		ratelimit.WriteError(w, r, err)
		return
	}
	if replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.Header().Set("Location", "/api/v1/notifications/"+id)
	demo.WriteJSON(w, http.StatusCreated, status{id, "recorded", n.Devices})
}

// readNotification returns the notification in r, if it is within the size limits.
func readNotification(r *http.Request) (n ratelimit.Notification, err error) {
	body, err := io.ReadAll(r.Body) // the policy has capped it
	if err != nil {
		return n, err
	}
	if err := demo.DecodeJSON(body, &n); err != nil {
		return n, err
	}
	if n.Devices, err = countDevices(n); err != nil {
		return n, err
	}
	if err := ratelimit.DefaultSizeLimits().Apply(&n); err != nil {
		return n, err
	}
	if len(n.Contents) == 0 {
		return n, demo.Fault(http.StatusUnprocessableEntity, "contents is missing: give the message in at least one language.")
	}
	return n, nil
}

type status struct {
	ID      string `json:"id"`
	Status  string `json:"status"`
	Devices int    `json:"devices"`
}

func (a *api) get(w http.ResponseWriter, r *http.Request) {
	caller, _ := ratelimit.CallerFrom(r.Context())
	rec, ok := a.records.find(caller.App, r.PathValue("id"))
	if !ok { // also for another app's id, whose existence is not this app's business
		ratelimit.WriteError(w, r, demo.Fault(http.StatusNotFound, "This server has no record of that notification."))
		return
	}
	demo.WriteJSON(w, http.StatusOK, struct {
		status
		Notification json.RawMessage `json:"notification"`
	}{status{rec.id, "recorded", rec.devices}, rec.notification})
}
