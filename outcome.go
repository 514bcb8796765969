package ratelimit

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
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
			res, wrapped := l.wrap(w)
			res.onStatus = func(status int) bool {
				if status != http.StatusUnauthorized && status != http.StatusForbidden {
					return true
				}
				// Hanging up must not make the attempt free.
				steps, held, err := l.take(context.WithoutCancel(r.Context()), nil, l.drawsOf(r, rules, nil))
				if err != nil || isRefused(steps) {
					maps.DeleteFunc(res.Header(), func(name string, _ []string) bool { return name != "Connection" })
					maps.Copy(w.Header(), outer)
				}
				if err != nil {
					l.fail(res, r, err)
					return false
				}
				return l.answer(res, r, res.report, steps, held)
			}
			next.ServeHTTP(wrapped, r)
			res.commit(http.StatusOK)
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
			res, wrapped := l.wrap(w)
			steps, held, err := l.take(r.Context(), nil, l.drawsOf(r, rules, nil))
			if err != nil {
				l.fail(w, r, err)
				return
			}
			if isRefused(steps) {
				l.answer(w, r, res.report, steps, held)
				return
			}

			v, ok := r.Context().Value(verdictKey{}).(*verdict)
			if !ok {
				v = new(verdict)
				r = r.WithContext(context.WithValue(r.Context(), verdictKey{}, v))
			}
			// Until it has failed, the headers show what a success leaves.
			undone := slices.Clone(steps)
			for i := range undone {
				undone[i].level.Give(undone[i].taken, undone[i].TakenAt)
			}
			l.answer(w, r, res.report, undone, held)
			res.report.again = max(res.report.again, untilAgain(steps))
			var status int
			res.onStatus = func(code int) bool {
				status = code
				return !v.failed(status) || l.answer(w, r, res.report, steps, held)
			}
			next.ServeHTTP(wrapped, r)
			if res.commit(http.StatusOK); !v.failed(status) {
				l.undo(r.Context(), steps, func(*Bucket) bool { return true })
			}
		})
	}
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
