package ratelimit

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/response"
)

// CountUnauthorized returns middleware that draws by rules for each request that
// is answered 401 or 403, and answers 429 instead if that is refused. Put it
// outside your authentication.
//
// Authentication runs however empty the bucket is, so nobody without a key can
// lock its owner out. For secrets that can be guessed, use [Limiter.CountFailures].
func (l *Limiter) CountUnauthorized(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var outer http.Header // a 429 keeps these, and none of the handler's
			if h := w.Header(); len(h) > 0 {
				outer = maps.Clone(h)
			}
			res, wrapped := response.Wrap(w, &l.reporter)
			res.OnStatus = func(status int) bool {
				if status != http.StatusUnauthorized && status != http.StatusForbidden {
					return true
				}
				// Hanging up must not make the attempt free.
				d, err := l.Take(uncancelled(r.Context()), l.drawsOf(r, rules, nil)...)
				if !d.Allowed {
					maps.DeleteFunc(res.Header(), func(name string, _ []string) bool { return name != "Connection" })
					maps.Copy(w.Header(), outer)
				}
				l.answer(res, r, res.Report, &d, err)
				return d.Allowed
			}
			next.ServeHTTP(wrapped, r)
			res.Commit(http.StatusOK)
		})
	}
}

// CountFailures returns middleware that counts only the requests that fail, as for
// a login form. Once a bucket is empty the handler does not run.
//
// A request fails if it panics or is answered with a status of 400 or above, unless
// the handler says otherwise with [SetFailed]. Its tokens are drawn before the
// handler runs and given back after a success, so guesses sent in parallel cannot
// exceed the limit.
func (l *Limiter) CountFailures(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			res, wrapped := response.Wrap(w, &l.reporter)
			draws := l.drawsOf(r, rules, nil)
			d, err := l.Take(r.Context(), draws...)
			if !d.Allowed {
				l.answer(w, r, res.Report, &d, err)
				return
			}

			v, ok := r.Context().Value(verdictKey{}).(*verdict)
			if !ok {
				v = new(verdict)
				r = r.WithContext(context.WithValue(r.Context(), verdictKey{}, v))
			}
			// Until the request has failed, the headers show what a success leaves.
			l.setHeaders(w, res.Report, new(d.refunded()))
			var status int
			res.OnStatus = func(code int) bool {
				if status = code; v.failed(status) {
					l.setHeaders(w, res.Report, &d)
				}
				return true
			}
			next.ServeHTTP(wrapped, r)
			if res.Commit(http.StatusOK); !v.failed(status) {
				_ = l.Refund(r.Context(), d, draws...) // the observer hears of a store that is down
			}
		})
	}
}

// refunded returns the decision of an admitted call as if it had cost nothing.
func (d Decision) refunded() Decision {
	if d.spill != nil {
		d.spill = &spill{entries: slices.Clone(d.entries())}
	}
	entries := d.entries()
	for i := range entries {
		entries[i].Figures = entries[i].Refunded(&entries[i].limit.Rate)
	}
	if at := closest(entries); at >= 0 {
		d.report(&entries[at], at)
	}
	return d
}

// SetFailed tells [Limiter.CountFailures] whether the request with this context
// failed, whatever its status: a form may answer 200 to a wrong password. Call it
// before the handler returns. Outside that middleware it does nothing.
func SetFailed(ctx context.Context, failed bool) {
	if v, ok := ctx.Value(verdictKey{}).(*verdict); ok {
		v.said.Store(&failed)
	}
}

type verdictKey struct{}

// A verdict is what a handler has said of its request.
type verdict struct{ said atomic.Pointer[bool] }

func (v *verdict) failed(status int) bool {
	if said := v.said.Load(); said != nil {
		return *said
	}
	return status >= http.StatusBadRequest // a 429 too: it may stand for a 401
}
