package main

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

const maxBodyBytes = 4 << 10

type api struct {
	tenants *tenants
	limits  planLimits
}

func newAPI(warn warnFunc, opts ...ratelimit.Option) http.Handler {
	a := &api{tenants: newTenants(), limits: newPlanLimits(warn, opts...)}
	mux := http.NewServeMux()
	mux.Handle("/admin/limits/", http.StripPrefix("/admin/limits", adminPage(a.limits)))
	mux.Handle("/", http.MaxBytesHandler(demo.Routes(map[string]http.Handler{
		"GET /search":  a.route(searchCost, work),
		"POST /export": a.route(exportCost, work),
		"GET /usage":   a.route(accountCost, a.showUsage),
		"PUT /plan":    a.route(accountCost, a.changePlan),
		"POST /login":  limitLogins(logIn, opts...),
	}, ratelimit.WriteError), maxBodyBytes))
	return mux
}

// route returns a handler that runs serve for a tenant whose plan has room for cost.
func (a *api) route(cost int, serve func(http.ResponseWriter, *http.Request, tenant)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, ok := a.tenants.find(demo.BearerToken(r))
		if !ok {
			w.Header().Set("WWW-Authenticate", "Bearer")
			ratelimit.WriteError(w, r, demo.Fault(http.StatusUnauthorized, "The API key is missing or wrong."))
			return
		}
		if a.limits.Admit(w, r, a.limits.draws(t, cost)...) {
			serve(w, r, t)
		}
	})
}

// work stands in for the product.
func work(w http.ResponseWriter, _ *http.Request, _ tenant) {
	demo.WriteJSON(w, http.StatusOK, map[string]string{"status": "done"})
}

type usage struct {
	Plan   string            `json:"plan"`
	Quotas []ratelimit.Quota `json:"quotas"`
}

func (a *api) showUsage(w http.ResponseWriter, r *http.Request, t tenant) {
	d, err := a.limits.Peek(r.Context(), a.limits.draws(t, accountCost)...)
	if err != nil {
		ratelimit.WriteError(w, r, demo.Fault(http.StatusServiceUnavailable, "The usage cannot be read now."))
		return
	}
	demo.WriteJSON(w, http.StatusOK, usage{t.plan, d.Quotas()})
}

// changePlan stands in for a checkout. The limiter need not be told: the next draw brings the new limits.
func (a *api) changePlan(w http.ResponseWriter, r *http.Request, _ tenant) {
	name := r.PostFormValue("plan")
	if _, ok := plans[name]; !ok {
		ratelimit.WriteError(w, r, demo.Fault(http.StatusUnprocessableEntity, "There is no plan %.100q. The plans are free, team and business.", name))
		return
	}
	a.showUsage(w, r, a.tenants.setPlan(demo.BearerToken(r), name))
}
