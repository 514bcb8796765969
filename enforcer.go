package ratelimit

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/audience"
)

// An Enforcer applies a [Policy], as middleware or to a direct call. Its buckets
// have the names of its fields, in lower case.
type Enforcer struct {
	IP, Send, Broadcast, Read, Audience, Anonymous *Bucket

	limiter *Limiter
	policy  Policy
}

// Enforce declares the six buckets of p. It panics if p is not valid.
func (l *Limiter) Enforce(p Policy) *Enforcer {
	need(p.Classify != nil && p.MaxBodyBytes > 0, "the Policy needs Classify and a MaxBodyBytes above 0: start from DefaultPolicy")
	return &Enforcer{
		IP:        l.Bucket("ip", p.IP, CountRefused()),
		Send:      l.Bucket("send", p.Send, CountRefused()),
		Broadcast: l.Bucket("broadcast", p.Broadcast, CountRefused()),
		Read:      l.Bucket("read", p.Read, CountRefused()),
		Audience:  l.Bucket("audience", p.Audience),
		Anonymous: l.Bucket("anonymous", p.Anonymous),
		limiter:   l,
		policy:    p,
	}
}

// A Call is what the policy needs to know to decide without HTTP.
type Call struct {
	Addr     netip.Addr
	Caller   Caller // with no Key, the call draws from Anonymous alone
	Read     bool   // the call changes nothing, and Audience plays no part
	Audience Audience
}

// Take decides a call directly. Besides the errors of [Limiter.Take], it returns a
// [RequestError] for too large an audience, once the call is counted.
func (e *Enforcer) Take(ctx context.Context, c Call) (Decision, error) {
	l, key := e.limiter, c.Caller.Key
	addr := l.AddrKey(c.Addr)
	switch {
	case key == "":
		return l.Take(ctx, e.Anonymous.For(addr))
	case c.Read:
		return l.Take(ctx, e.IP.For(addr), e.Read.For(key))
	}
	draws, fault := e.appendSend([]Draw{e.IP.For(addr)}, c.Caller, c.Audience, nil)
	d, err := l.Take(ctx, draws...)
	if d.Allowed && fault != nil {
		return Decision{}, fault
	}
	return d, err
}

// Handler returns next behind the policy. Every request needs a key, so CORS and
// public routes go outside it. Next gets the whole body, and can call [CallerFrom].
func (e *Enforcer) Handler(next http.Handler) http.Handler {
	need(e.policy.Authenticate != nil, "the Policy has no Authenticate: pass a function to DefaultPolicy")
	l := e.limiter
	return l.CountUnauthorized(e.Anonymous.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := e.policy.Authenticate(r)
		if err != nil || caller.Key == "" {
			turnAway(w, r, err)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
		if e.admit(w, r, caller) {
			next.ServeHTTP(w, r)
		}
	}))
}

func (e *Enforcer) admit(w http.ResponseWriter, r *http.Request, caller Caller) bool {
	l := e.limiter
	ip := e.IP.For(l.ClientIP(r))
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return l.Admit(w, r, ip, e.Read.For(caller.Key))
	}
	if !l.Admit(w, r, ip) { // before any of the body is read
		return false
	}
	var to Audience
	body, fault := readBody(r, e.policy.MaxBodyBytes)
	if fault == nil {
		r.Body = io.NopCloser(bytes.NewReader(body))
		to, fault = e.policy.Classify(r, body)
	}
	draws, fault := e.appendSend(make([]Draw, 0, 2), caller, to, fault)
	if !l.Admit(w, r, draws...) {
		return false
	}
	if fault != nil {
		WriteError(w, r, fault)
	}
	return fault == nil
}

// appendSend appends what a send draws after IP, and returns its fault, if any.
// A send with a fault counts against its key, and reaches no audience.
func (e *Enforcer) appendSend(draws []Draw, c Caller, to Audience, fault error) ([]Draw, error) {
	segments, tags := audience.Distinct(to.Segments), audience.Distinct(to.Tags)
	switch {
	case errors.Is(fault, errLargeAudience) || max(len(segments), len(tags)) > audience.MaxSegments:
		return append(draws, e.Broadcast.For(c.Key)), errLargeAudience
	case fault != nil || len(segments)+len(tags) == 0:
		return append(draws, e.Send.For(c.Key)), fault
	}
	draws = append(draws, e.Broadcast.For(c.Key))
	app, owner := c.App, "app"
	if app == "" {
		app, owner = c.Key, "key" // apart from an app that has the key's ID
	}
	for _, name := range segments {
		draws = append(draws, e.Audience.For(app, owner, "segment", name))
	}
	for _, name := range tags {
		draws = append(draws, e.Audience.For(app, owner, "tag", name))
	}
	return draws, nil
}

// turnAway answers a request that authentication gave no key for.
func turnAway(w http.ResponseWriter, r *http.Request, err error) {
	status, message := http.StatusServiceUnavailable, "The API key could not be checked. Retry later."
	switch {
	case err == nil:
		status, message = http.StatusInternalServerError, "The server's authentication returned no key and no error."
	case errors.Is(err, ErrUnauthorized):
		status, message = http.StatusUnauthorized, "The API key is missing or wrong."
		if w.Header().Get("WWW-Authenticate") == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
	case errors.Is(err, ErrForbidden):
		status, message = http.StatusForbidden, "The API key is not allowed to make this request."
	}
	WriteError(w, r, &RequestError{Status: status, Message: message})
}

// CallerFrom returns the caller of the request with this context, behind [Enforcer.Handler].
func CallerFrom(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}

type callerKey struct{}
