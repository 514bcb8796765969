package main

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// organisations stands in for a database, which would hold hashes of the keys.
var organisations = map[string]string{
	"acme-key-1":   "acme",
	"acme-key-2":   "acme",
	"globex-key-1": "globex",
}

type organisationKey struct{}

// authenticate goes outside the limits, so only valid keys are counted.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		org, ok := organisations[demo.BearerToken(r)]
		if !ok {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, r, demo.Fault(http.StatusUnauthorized, "The API key is missing or wrong."))
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), organisationKey{}, org)))
	})
}

// organisationOf returns the organisation that authenticate found for r.
func organisationOf(r *http.Request) string {
	org, _ := r.Context().Value(organisationKey{}).(string)
	return org
}
