package recipes

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A loginGuard has the limits of a login. Make one at start-up.
type loginGuard struct {
	*ratelimit.Limiter
	addresses, guesses, accounts *ratelimit.Bucket
}

func newLoginGuard(opts ...ratelimit.Option) *loginGuard {
	// The login has a limiter of its own, which does not tell a guesser how many tries are left.
	l := ratelimit.New(append(opts, ratelimit.WithHeaders(ratelimit.HeadersNone))...)
	return &loginGuard{
		Limiter:   l,
		addresses: l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20)),
		guesses: l.Bucket("login-guesses", ratelimit.Per(5, 15*time.Minute).SlidingWindow(),
			ratelimit.Lockout(15*time.Minute, 24*time.Hour), ratelimit.ClearOnSuccess()),
		accounts: l.Bucket("login-account", ratelimit.PerHour(60).WithBurst(30), ratelimit.ClearOnSuccess()),
	}
}

// accountName spells a name as you look it up. Otherwise "Ann" and "ann " would each get five guesses.
func accountName(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }

// handler returns the handler for a form with the fields account and password. logIn is your own code.
// It checks the password and writes the response, and it calls ratelimit.Succeeded if the password is right.
func (g *loginGuard) handler(logIn func(w http.ResponseWriter, r *http.Request, account, password string)) http.Handler {
	countAttempts := g.CountAttempts(g.addresses.By(g.ClientIP))
	return countAttempts(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, password := accountName(r.PostFormValue("account")), r.PostFormValue("password") // or decode JSON here
		if account == "" {
			http.Error(w, "The form has no account.", http.StatusBadRequest)
			return
		}
		if g.Admit(w, r, g.guesses.For(account, g.ClientIP(r)), g.accounts.For(account)) { // otherwise Admit has written the 429
			logIn(w, r, account, password)
		}
	}))
}

// passwordLogin shows a logIn function. passwordIsRight is your own check.
func passwordLogin(g *loginGuard, passwordIsRight func(account, password string) bool) http.Handler {
	return g.handler(func(w http.ResponseWriter, r *http.Request, account, password string) {
		if !passwordIsRight(account, password) {
			slog.Info("wrong password", "account", account, "from", g.ClientAddr(r)) // support needs the address to unlock
			http.Error(w, "The account or the password is wrong.", http.StatusUnauthorized)
			return
		}
		ratelimit.Succeeded(r.Context()) // gives the tokens back
		// Set the session's cookie here.
		http.Redirect(w, r, "/", http.StatusSeeOther)
	})
}

// unlock lets a user try again at once from an address.
func (g *loginGuard) unlock(ctx context.Context, typedAccount string, from netip.Addr) error {
	account, address := accountName(typedAccount), g.AddrKey(from)
	return g.Reset(ctx, g.addresses.For(address), g.guesses.For(account, address), g.accounts.For(account))
}

// proxyLogin limits the logins of an upstream server, which answers a right password with 303.
func proxyLogin(g *loginGuard, upstream *url.URL) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode == http.StatusSeeOther { // the upstream must give this status to nothing but a right password
			ratelimit.Succeeded(resp.Request.Context())
		}
		return nil
	}
	return g.handler(func(w http.ResponseWriter, r *http.Request, account, password string) {
		// Send a new form, so that the upstream cannot read any other name than the one that was counted.
		form := url.Values{"account": {account}, "password": {password}}.Encode()
		r = r.Clone(r.Context())
		r.URL.RawQuery, r.Body, r.ContentLength = "", io.NopCloser(strings.NewReader(form)), int64(len(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		proxy.ServeHTTP(w, r)
	})
}
