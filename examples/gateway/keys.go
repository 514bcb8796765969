package main

import (
	"net/http"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// keyIDs stands in for a database, which would hold hashes of the secrets.
var keyIDs = map[string]string{"demo-key-1": "key-1", "demo-key-2": "key-2"}

// keyID returns the ID of r's API key, or "" if that is missing or wrong.
func keyID(r *http.Request) string { return keyIDs[demo.BearerToken(r)] }

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if keyID(r) == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
			ratelimit.WriteError(w, r, demo.Fault(http.StatusUnauthorized, "The API key is missing or wrong."))
			return
		}
		next.ServeHTTP(w, r)
	})
}
