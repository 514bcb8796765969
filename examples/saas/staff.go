package main

import (
	"crypto/subtle"
	"net/http"

	"github.com/ratelimit/ratelimit/admin"
)

// isStaff stands in for the company's single sign-on.
func isStaff(r *http.Request) bool {
	user, password, _ := r.BasicAuth()
	return subtle.ConstantTimeCompare([]byte(user+":"+password), []byte("staff:demo-password-staff")) == 1
}

// adminPage returns the page for whoever is on call. Tenants' IDs are no secrets, so it lists the keys of every bucket.
func adminPage(l planLimits) http.Handler {
	page := admin.Handler(l.Limiter, isStaff, l.second, l.day, l.month)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isStaff(r) { // a browser asks for the password only after a 401
			w.Header().Set("WWW-Authenticate", `Basic realm="staff"`)
			http.Error(w, "Log in as staff.", http.StatusUnauthorized)
			return
		}
		page.ServeHTTP(w, r)
	})
}
