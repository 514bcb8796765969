package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/reuse"
)

type api struct {
	http.Handler
	limiter  *ratelimit.Limiter
	receipts *reuse.Cache[receipt] // by app and Idempotency-Key
	records  records
}

// newAPI returns the API. If store is not nil, servers share counts and receipts through it.
func newAPI(store ratelimit.Store, opts ...ratelimit.Option) *api {
	var reuseOpts []reuse.Option
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
		reuseOpts = append(reuseOpts, reuse.WithStore(store, "receipts"))
	}
	a := &api{limiter: ratelimit.New(opts...), receipts: reuse.New[receipt](0, reuseOpts...)}
	sizes := ratelimit.DefaultSizeLimits()
	sizes.CountDevices = countDevices
	routes := demo.Routes(map[string]http.Handler{
		"POST /api/v1/notifications":     sizes.Handler(http.HandlerFunc(a.post)),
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

// readNotification returns the notification that the size limits have checked, if it
// also meets the rules of this API.
func readNotification(r *http.Request) (ratelimit.Notification, error) {
	n, sent := ratelimit.NotificationFrom(r.Context())
	if !sent {
		return n, demo.Fault(http.StatusBadRequest, "The body is empty, which is not JSON.")
	}
	// A misspelt included_segments would otherwise make a send to nobody.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return n, err
	}
	strict := json.NewDecoder(bytes.NewReader(demo.TrimBOM(body)))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(ratelimit.Notification)); err != nil {
		return n, demo.Fault(http.StatusBadRequest, "The body has an %.200s.", strings.TrimPrefix(err.Error(), "json: "))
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
