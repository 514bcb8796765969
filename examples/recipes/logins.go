package recipes

import (
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// loginHandler returns the handler for a form with the fields account and password.
// logIn is your own code. If the password is right, it sets the session's cookie and returns true.
func loginHandler(logIn func(w http.ResponseWriter, r *http.Request, account, password string) bool,
	opts ...ratelimit.Option) http.Handler {
	// The login has a limiter of its own, which does not tell a guesser how many tries are left.
	l := ratelimit.New(append(opts, ratelimit.WithHeaders(ratelimit.HeadersNone))...)
	addresses := l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20))
	guesses := l.Bucket("login-guesses", ratelimit.Per(5, 15*time.Minute).SlidingWindow(),
		ratelimit.Lockout(15*time.Minute, 24*time.Hour), ratelimit.ClearOnSuccess())
	accounts := l.Bucket("login-account", ratelimit.PerHour(60).WithBurst(30), ratelimit.ClearOnSuccess())

	countAttempts := l.CountAttempts(addresses.By(l.ClientIP))
	return countAttempts(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Count the name as you look it up, or "Ann" and "ann " would each get five guesses.
		account := strings.ToLower(strings.TrimSpace(r.PostFormValue("account")))
		if !l.Admit(w, r, guesses.For(account, l.ClientIP(r)), accounts.For(account)) {
			return // Admit has written the 429
		}
		if !logIn(w, r, account, r.PostFormValue("password")) {
			http.Error(w, "The account or the password is wrong.", http.StatusUnauthorized)
			return
		}
		ratelimit.Succeeded(r.Context()) // gives the tokens back
		http.Redirect(w, r, "/", http.StatusSeeOther)
	}))
}

// loginProxy limits the logins of an upstream server, which answers a right password with 303.
func loginProxy(l *ratelimit.Limiter, upstream *url.URL) http.Handler {
	addresses := l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20))
	accounts := l.Bucket("login-account", ratelimit.PerHour(20).WithBurst(5))

	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode == http.StatusSeeOther { // the upstream must give this status to nothing but a right password
			ratelimit.Succeeded(resp.Request.Context())
		}
		return nil
	}
	return l.CountAttempts(addresses.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := strings.ToLower(strings.TrimSpace(r.PostFormValue("account")))
		if !l.Admit(w, r, accounts.For(account)) {
			return
		}
		// Send a new form, so that the upstream cannot read any other name than the one that was counted.
		form := url.Values{"account": {account}, "password": {r.PostFormValue("password")}}.Encode()
		r = r.Clone(r.Context())
		r.URL.RawQuery, r.Body, r.ContentLength = "", io.NopCloser(strings.NewReader(form)), int64(len(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		proxy.ServeHTTP(w, r)
	}))
}
