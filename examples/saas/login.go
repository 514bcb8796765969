package main

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

// logins stands in for a database, which would hold slow hashes of the passwords.
var logins = map[string]struct{ password, key string }{
	"shop": {"demo-password-shop", "demo-key-shop"},
	"news": {"demo-password-news", "demo-key-news"},
}

// accountOf returns the account that r's form names, spelt as it is looked up and counted.
func accountOf(r *http.Request) string {
	return strings.ToLower(strings.TrimSpace(r.PostFormValue("account")))
}

type grant struct {
	Key string `json:"key"`
}

// logIn answers the right password with the account's API key.
func logIn(w http.ResponseWriter, r *http.Request, account string) {
	login, known := logins[account]
	if subtle.ConstantTimeCompare([]byte(r.PostFormValue("password")), []byte(login.password)) != 1 || !known {
		ratelimit.WriteError(w, r, demo.Fault(http.StatusUnauthorized, "The account or the password is wrong."))
		return
	}
	ratelimit.Succeeded(r.Context())
	w.Header().Set("Cache-Control", "no-store")
	demo.WriteJSON(w, http.StatusOK, grant{login.key})
}
