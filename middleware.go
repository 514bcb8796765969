package ratelimit

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"
)

// A Rule says what a request draws. It may pick the bucket, the key and the cost,
// or return the zero [Draw] to skip the request.
type Rule func(*http.Request) Draw

// By returns the rule that draws one token from b for the key of each request.
// Key on [Limiter.ClientIP] or on an identity that authentication has verified,
// never on a raw header: a client can invent those.
func (b *Bucket) By(key func(*http.Request) string) Rule {
	need(key != nil, "bucket %q: By(nil): pass a function such as Limiter.ClientIP", b.name)
	return func(r *http.Request) Draw { return b.For(key(r)) }
}

// PerIP returns middleware that applies limit to each client address, in a bucket
// named "ip" of a new limiter. Behind a proxy, pass [WithTrustedProxies].
func PerIP(limit Limit, opts ...Option) func(http.Handler) http.Handler {
	l := New(opts...)
	return l.Middleware(l.Bucket("ip", limit).By(l.ClientIP))
}

// Middleware returns middleware that calls [Limiter.Admit] with the draws of
// rules, and runs the handler if they are admitted.
//
// The response carries one set of headers, for the bucket that is closest to
// running out, whatever other limiters, calls of Admit or upstream servers lie
// further in.
func (l *Limiter) Middleware(rules ...Rule) func(http.Handler) http.Handler {
	rules = checkRules(rules)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			res, wrapped := l.wrap(w)
			var buf [shortChain]Draw
			if l.admit(w, r, res.report, l.drawsOf(r, rules, buf[:0])) {
				next.ServeHTTP(wrapped, r)
				res.commit(http.StatusOK)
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

// drawsOf appends what r draws under rules, which is nothing if it is exempt.
func (l *Limiter) drawsOf(r *http.Request, rules []Rule, draws []Draw) []Draw {
	if l.exempt(r) {
		return nil
	}
	for _, rule := range rules {
		draws = append(draws, rule(r))
	}
	return draws
}

// Admit is [Limiter.Take] for a handler. It sets the headers, and reports whether
// the request may go on. If not, it has answered: 429 for a refusal, 503 if the
// store or the context ended the call, and 500 for a draw that is not valid.
func (l *Limiter) Admit(w http.ResponseWriter, r *http.Request, draws ...Draw) bool {
	return l.exempt(r) || l.admit(w, r, l.reportFor(w), draws)
}

// SetHeaders is for a handler that writes its own answer to [Limiter.TakeBatch].
// It sets the headers and reports whether any draw was admitted. If none was, they
// are those of the refusal with the shortest wait, and the status should be 429.
func (l *Limiter) SetHeaders(w http.ResponseWriter, decisions ...Decision) bool {
	admitted := len(decisions) == 0 || slices.ContainsFunc(decisions, func(d Decision) bool { return d.Allowed })
	var best *Decision
	h, rep := w.Header(), l.reportFor(w)
	for i := range decisions {
		d := &decisions[i]
		if d.quota == nil || d.quota.bucket.limiter.style != l.style {
			continue
		}
		rep.list(h, d.quota)
		switch {
		case best == nil,
			admitted && asClose(int64(d.Remaining), seconds(d.Reset), int64(best.Remaining), seconds(best.Reset)),
			!admitted && d.RetryAfter > 0 && (best.RetryAfter == 0 || d.RetryAfter < best.RetryAfter):
			best = d
		}
	}
	if best != nil {
		d := *best
		if admitted {
			d.Allowed, d.Reason, d.RetryAfter = true, 0, 0
		}
		l.advertise(w, rep, &d)
	}
	return admitted
}

// reportFor returns the report of the middleware around w, or else a new one.
func (l *Limiter) reportFor(w http.ResponseWriter) *report {
	if r := l.reportOf(w); r != nil {
		return r
	}
	return &report{limiter: l}
}

func (l *Limiter) admit(w http.ResponseWriter, r *http.Request, rep *report, draws []Draw) bool {
	if len(draws) == 1 && r.Context().Err() == nil {
		if q, o, unix := l.quick(draws[0]); q != nil {
			var d Decision
			d.set(q, o, unix)
			if d.Allowed {
				rep.again = max(rep.again, d.until(int64(draws[0].cost)))
			}
			rep.list(w.Header(), q)
			return l.respond(w, r, rep, &d)
		}
	}
	var buf [shortChain]step
	steps, held, err := l.take(r.Context(), buf[:], draws)
	if err != nil {
		l.fail(w, r, err)
		return false
	}
	return l.answer(w, r, rep, steps, held)
}

// answer is respond for the steps that a call reached.
func (l *Limiter) answer(w http.ResponseWriter, r *http.Request, rep *report, steps []step, held time.Duration) bool {
	d := Decision{Held: held}
	d.summarize(steps)
	rep.again = max(rep.again, untilAgain(steps))
	h := w.Header()
	for i := range steps {
		rep.list(h, steps[i].quota)
	}
	return l.respond(w, r, rep, &d)
}

// respond sets the headers of a decided call, and answers it if it was refused.
func (l *Limiter) respond(w http.ResponseWriter, r *http.Request, rep *report, d *Decision) bool {
	l.advertise(w, rep, d)
	if !d.Allowed {
		releaseBody(w, r)
		l.refusal(w, r, *d)
	}
	return d.Allowed
}

// advertise sets the headers for d. The wait of a refusal grows to cover the
// calls that were admitted for this request before it.
func (l *Limiter) advertise(w http.ResponseWriter, rep *report, d *Decision) {
	h := w.Header()
	if d.Allowed {
		rep.add(h, d)
		return
	}
	for res := responseOf(w); res != nil; res = responseOf(res.ResponseWriter) {
		outer := res.report
		if d.RetryAfter > 0 {
			d.RetryAfter = max(d.RetryAfter, outer.again)
		}
		if outer != rep && l.style.fields != nil { // two styles would contradict each other
			outer.erase(h)
			outer.withdrawn = true
		}
	}
	rep.add(h, d)
	setRetryAfter(h, d.RetryAfter)
}

// fail answers a call that ended without a decision.
func (l *Limiter) fail(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, ErrUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		setRetryAfter(w.Header(), time.Second)
		err = errUndecided
	} else if l.faults.due(l.clock.Now()) {
		l.log().Error("ratelimit: a request was answered 500", "error", err)
	}
	WriteError(w, r, err)
}

var errUndecided = &RequestError{
	Status:  http.StatusServiceUnavailable,
	Message: "The rate limit could not be checked. Retry after 1 second.",
}
