package recipes

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A customer is a row of your own database.
type customer struct {
	ID                  string
	PerSecond, PerMonth int       // what their plan allows
	Since               time.Time // when their subscription began
}

// limitByPlan keeps each customer of api to their plan, and adds the route GET /usage.
// Put it behind your authentication. customerOf returns the customer whose row
// your authentication has loaded, and put in the request's context.
func limitByPlan(l *ratelimit.Limiter, api http.Handler, customerOf func(*http.Request) customer) http.Handler {
	// These two limits are only defaults. Each draw below passes the customer's own, with the method Under.
	rate := l.Bucket("rate", ratelimit.PerSecond(10))
	month := l.Bucket("month", ratelimit.PerMonth(10_000))
	rateOf := func(c customer) ratelimit.Draw {
		return rate.For(c.ID).Under(ratelimit.PerSecond(c.PerSecond))
	}
	quotaOf := func(c customer) ratelimit.Draw {
		return month.For(c.ID).Under(ratelimit.PerMonth(c.PerMonth).From(c.Since))
	}

	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		c := customerOf(r)
		// The quota comes first, so that a customer who has run out of both is told about the one that lasts.
		if l.Admit(w, r, quotaOf(c), rateOf(c)) { // otherwise Admit has written the response
			api.ServeHTTP(w, r)
		}
	})
	mux.HandleFunc("GET /usage", func(w http.ResponseWriter, r *http.Request) {
		c := customerOf(r)
		if !l.Admit(w, r, rateOf(c)) {
			return
		}
		d, err := l.Peek(r.Context(), quotaOf(c)) // Peek takes no token
		if err != nil {
			ratelimit.WriteError(w, r, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(d.Quotas())
	})
	return mux
}

// warnCustomers returns an option for ratelimit.New. It calls sendWarning when a customer
// reaches the share of a quota that the bucket's WarnAt names.
func warnCustomers(sendWarning func(customerID string, usage ratelimit.Quota)) ratelimit.Option {
	return ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventNearLimit {
			go sendWarning(e.Key()[0], e.Quota()) // on a goroutine, because the request waits for the observer
		}
	})
}
