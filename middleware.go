package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/route"
)

// A Rule says what a request draws. It may pick the bucket, the key and the cost,
// or return the zero [Draw] to skip the request.
type Rule func(*http.Request) Draw

// By returns a rule that takes one token from b for each request, for the key that the function
// key returns. Use [Limiter.ClientIP], or an identity that your authentication has verified. Never
// use a header that you have not checked: a client could send a new value with each request.
func (b *Bucket) By(key func(*http.Request) string) Rule {
	need(b != nil, "By is called on a nil bucket: declare one with Limiter.Bucket")
	need(key != nil, "bucket %q: By(nil): pass a function such as Limiter.ClientIP", b.Name())
	return func(r *http.Request) Draw { return b.For(key(r)) }
}

// On returns a rule that applies only to the requests that match one of patterns.
// They are those of [http.ServeMux], such as "POST /login". As there, GET matches
// HEAD too, and a bad pattern panics.
//
// Routers serve many spellings of a path as one route, so when in doubt the rule applies.
// Letter case, a slash at the end, a suffix such as .json, dot segments and escapes make no
// difference. A pattern that ends in a parameter also matches further segments, unless
// you add /{$} to it. Middleware that rewrites a request's path or method goes outside the limiter.
func (rule Rule) On(patterns ...string) Rule {
	need(rule != nil && len(patterns) > 0, `Rule.On needs a rule and a pattern, such as "POST /login"`)
	routes := route.NewSet(patterns)
	return func(r *http.Request) Draw {
		if !routes.MayServe(r) {
			return Draw{}
		}
		return rule(r)
	}
}

// PerIP returns middleware that applies limit to each client address, in a bucket
// named "ip" of a new limiter. Behind a proxy, pass [WithTrustedProxies].
//
// In a shared store, two of these share their counts only if their limits are the same. For
// counts of your own choosing, declare a [Bucket] with a name.
func PerIP(limit Limit, opts ...Option) func(http.Handler) http.Handler {
	l := New(opts...)
	byLimit := func(s *bucketSettings) {
		s.inStore.Owner, s.inStore.Formerly = "@"+strings.ReplaceAll(limit.String(), " ", "_"), s.inStore.Owner
	}
	return l.Middleware(l.Bucket("ip", limit, byLimit).By(l.ClientIP))
}

// Middleware returns middleware that asks each rule for a draw, and decides those draws as one call.
// If the call is admitted, the handler runs. Otherwise the request is answered as by [Limiter.Admit].
//
// The response carries one set of limit headers, for the bucket that is closest to running out.
// That includes the buckets of any other limiter, call of Admit or upstream server behind it.
//
// A gRPC, gRPC-Web or Connect request is refused in its own protocol, as RESOURCE_EXHAUSTED with the wait.
func (l *Limiter) Middleware(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			res, wrapped := response.Wrap(w, &l.reporter)
			defer res.Finish()
			var room [8]Draw
			var d Decision
			err := l.decideRequest(res, r, l.drawsOf(r, rules, room[:0]), &d)
			l.answer(w, r, res.Report, &d, err)
			if d.Allowed {
				next.ServeHTTP(wrapped, r)
				res.Commit(http.StatusOK)
			}
		})
	}
}

func checkRules(rules []Rule) []Rule {
	for _, rule := range rules {
		need(rule != nil, "a Rule is nil: make one with Bucket.By, or leave it out")
	}
	return slices.Clone(rules)
}

// drawsOf appends what r draws under rules to draws. An exempt request draws nothing.
func (l *Limiter) drawsOf(r *http.Request, rules []Rule, draws []Draw) []Draw {
	if l.exempt(r) {
		return nil
	}
	for _, rule := range rules {
		draws = append(draws, rule(r))
	}
	return draws
}

// Admit is [Limiter.Take] for a handler. It sets the limit headers, and reports whether the request
// may go on. If not, Admit has written the response, and the handler should return. The status is 429
// for a refusal, 503 if the store is unavailable or the context has ended, and 500 if a draw is not valid.
// A gRPC, gRPC-Web or Connect request gets RESOURCE_EXHAUSTED, UNAVAILABLE or INTERNAL instead.
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request, draws ...Draw) bool {
	return l.Decide(w, r, draws...).Allowed
}

// Decide is [Limiter.Admit] for a handler that needs the decision, to read it or to pass
// it to [Limiter.Refund] and [Limiter.Release]. Unless the decision is Allowed, the request has been answered.
// After a 503 or a 500 it is the zero Decision, which has no Reason.
func (l *Limiter) Decide(w http.ResponseWriter, r *http.Request, draws ...Draw) (d Decision) {
	if l.exempt(r) {
		d.summarize(nil, 0)
		return d
	}
	report := response.ReportFor(w, &l.reporter)
	err := l.decideRequest(w, r, draws, &d)
	if a := l.attemptOf(r.Context()); a != nil && d.Allowed {
		a.add(w, report, &d, draws)
	} else {
		l.answer(w, r, report, &d, err)
	}
	return d
}

// answer puts the result of a call, which is d or err, into the response. For an admitted call it
// only sets the headers. For any other it writes the whole response.
func (l *Limiter) answer(w http.ResponseWriter, r *http.Request, report *response.Report, d *Decision, err error) {
	if err != nil {
		l.answerError(w, r, err)
		return
	}
	l.setHeaders(w, report, d)
	if !d.Allowed {
		l.refuse(w, r, d)
	}
}

// answerError answers a call that ended without a decision.
func (l *Limiter) answerError(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case errors.Is(err, ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		err = ErrUnavailable // to the client these are all the same
	case l.faultLog.due(l.engine.Clock.Now()):
		l.Logger().Error("ratelimit: a request failed, because one of its draws is not valid", "error", err)
	}
	WriteError(w, r, err)
}

// WithExemptRoutes makes the limiter's middleware and [Limiter.Admit] count no
// request that matches one of patterns, which are those of [http.ServeMux]. A path
// that is not in its plain form, such as /x/../healthz, is never exempt.
func WithExemptRoutes(patterns ...string) Option {
	routes := route.NewSet(patterns)
	return func(s *settings) { s.exemptRoutes = append(s.exemptRoutes, routes...) }
}

// WithExemptAddresses makes the limiter's middleware and [Limiter.Admit] count no
// request whose [Limiter.ClientAddr] is in one of ranges. To exempt a key, give it
// [Unlimited] in [Bucket.SetOverrides].
func WithExemptAddresses(ranges ...netip.Prefix) Option {
	ranges = checkRanges("WithExemptAddresses", ranges)
	return func(s *settings) { s.exemptRanges = append(s.exemptRanges, ranges...) }
}

func (l *Limiter) exempt(r *http.Request) bool {
	return l.exemptRanges != nil && contains(l.exemptRanges, l.ClientAddr(r)) || l.exemptRoutes != nil && l.exemptRoutes.Serves(r)
}
