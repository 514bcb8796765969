package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/internal/push"
	"github.com/ratelimit/ratelimit/internal/response"
)

// A Policy is the standard policy for a notification API: six limits, and how to
// tell who calls and whom they send to. Start from [DefaultPolicy].
type Policy struct {
	IP        Limit // per address, for every call with a valid key; 6,000 a minute
	Send      Limit // per key, for a POST that names no audience; 50 a second, burst 100
	Broadcast Limit // per key, for a POST that names one; 30 a minute, burst 10
	Read      Limit // per key, for GET, HEAD, OPTIONS and TRACE; 20 a second, burst 40
	Audience  Limit // per app and segment or tag; 10 a minute
	Anonymous Limit // per address, for calls answered 401 or 403; 120 a minute

	// Authenticate says who is calling, or returns [ErrUnauthorized] or
	// [ErrForbidden]. Any other error is answered 503, and nothing is drawn. The
	// observer gets it as an [EventAuthFailed].
	Authenticate func(*http.Request) (Caller, error)

	// Classify says whom a body is sent to. Its error is answered by [WriteError].
	//
	// By default it reads included_segments and tag as encoding/json would, and answers
	// 400 to a body that is neither empty nor JSON. It passes the request on as
	// application/json, so that the handler cannot read it another way.
	Classify func(r *http.Request, body []byte) (Audience, error)

	// MaxBodyBytes is the largest body that is taken; 1 MiB.
	MaxBodyBytes int
}

// A Caller is an identity that authentication has verified.
type Caller struct {
	Key string // the ID of the API key
	App string // the app that the key belongs to; if empty, the key is its own app
}

// An Audience is the segments and tags that a send names, at most 100 of each.
// Letter case and outer spaces make no difference, and a blank name is none.
//
// A tag that a body gives as an object has the name {"key":"plan","value":"pro"}, with
// those two members in that order and no spaces.
type Audience struct {
	Segments, Tags []string
}

// The errors with which [Policy.Authenticate] turns a caller away.
var (
	ErrUnauthorized = errors.New("ratelimit: the key is missing or wrong")  // answered 401
	ErrForbidden    = errors.New("ratelimit: the key may not be used here") // answered 403
)

// DefaultPolicy returns the standard policy with the defaults given in [Policy].
func DefaultPolicy(authenticate func(*http.Request) (Caller, error)) Policy {
	return Policy{
		IP:           PerMinute(6000),
		Send:         PerSecond(50).WithBurst(100),
		Broadcast:    PerMinute(30).WithBurst(10),
		Read:         PerSecond(20).WithBurst(40),
		Audience:     PerMinute(10),
		Anonymous:    PerMinute(120),
		Authenticate: authenticate,
		Classify:     classifyJSON,
		MaxBodyBytes: push.MaxBodyBytes,
	}
}

// classifyJSON is the default of [Policy.Classify].
func classifyJSON(r *http.Request, body []byte) (a Audience, err error) {
	if body, err = jsonIn(r, body); err != nil {
		return Audience{}, err
	}
	if len(body) > 0 {
		a.Segments, a.Tags, err = push.ReadAudience(body)
	}
	switch {
	case errors.Is(err, push.ErrTooMany):
		return Audience{}, errLargeAudience
	case err != nil:
		return Audience{}, errNotJSON
	}
	if len(body) > 0 || r.URL.RawQuery != "" { // with no body, gin would bind the query as a form
		labelJSON(r)
	}
	return a, nil
}

var errLargeAudience = &RequestError{
	Status:  http.StatusUnprocessableEntity,
	Field:   "included_segments",
	Message: fmt.Sprintf("A send names at most %d segments in included_segments, and at most as many tags.", push.MaxSegments),
}

// An Enforcer applies a [Policy], as middleware or to a direct call. Make one with
// [Limiter.Enforce]. Each of its buckets is named as its field is, in lower case.
//
// IP and Anonymous are keyed on [Limiter.ClientIP], and Send, Broadcast and Read on the
// caller's Key. For the keys of Audience, see [Enforcer.ForAudience].
type Enforcer struct {
	IP, Send, Broadcast, Read, Audience, Anonymous *Bucket

	limiter *Limiter
	policy  Policy
	bodies  bodyReader
}

// Enforce declares the six buckets of p. It panics if p is not valid.
func (l *Limiter) Enforce(p Policy) *Enforcer {
	need(p.Classify != nil && p.MaxBodyBytes > 0, "the Policy needs Classify and a MaxBodyBytes above 0: start from DefaultPolicy")
	return &Enforcer{
		IP:        l.Bucket(push.IP, p.IP, CountRefused()),
		Send:      l.Bucket(push.Send, p.Send, CountRefused()),
		Broadcast: l.Bucket(push.Broadcast, p.Broadcast, CountRefused()),
		Read:      l.Bucket(push.Read, p.Read, CountRefused()),
		Audience:  l.Bucket(push.Audience, p.Audience),
		Anonymous: l.Bucket(push.Anonymous, p.Anonymous),
		limiter:   l,
		policy:    p,
		bodies:    bodyReader{limit: p.MaxBodyBytes},
	}
}

// A Call is what the policy needs to know to decide without HTTP.
type Call struct {
	Addr     netip.Addr
	Caller   Caller // with no Key, the call draws from Anonymous alone
	Read     bool   // the call changes nothing, and Audience plays no part
	Audience Audience
}

// Take decides a call directly. It shares its counts with [Enforcer.Handler]. Besides
// the errors of [Limiter.Take], it returns a [RequestError] for an audience that is too
// large. Such a call is counted first.
func (e *Enforcer) Take(ctx context.Context, c Call) (Decision, error) {
	draws, fault := e.chain(make([]Draw, 0, inlineDraws), e.limiter.AddrKey(c.Addr), c, nil)
	d, err := e.limiter.Take(ctx, draws...)
	if d.Allowed && fault != nil {
		return Decision{}, fault
	}
	return d, err
}

// chain appends the draws of a call from addr to draws. For a valid key the first is
// always IP, whatever the rest of the call is.
//
// A send may have a fault, such as a body that could not be read. It then counts against
// its key and reaches no audience. chain returns that fault, or one that it has found.
func (e *Enforcer) chain(draws []Draw, addr string, c Call, fault error) ([]Draw, error) {
	key := c.Caller.Key
	if key == "" {
		return append(draws, e.Anonymous.For(addr)), nil
	}
	draws = append(draws, e.IP.For(addr))
	if c.Read {
		return append(draws, e.Read.For(key)), nil
	}
	segments, tags := push.Distinct(c.Audience.Segments), push.Distinct(c.Audience.Tags)
	switch {
	case errors.Is(fault, errLargeAudience) || max(len(segments), len(tags)) > push.MaxSegments:
		return append(draws, e.Broadcast.For(key)), errLargeAudience
	case fault != nil || len(segments)+len(tags) == 0:
		return append(draws, e.Send.For(key)), fault
	}
	return e.appendAudience(append(draws, e.Broadcast.For(key)), c.Caller, segments, tags), nil
}

// ForAudience returns the draws that a send by c to a makes from the Audience bucket, for
// [Limiter.Peek] or [Limiter.Reset]. If c has an App, its Key plays no part.
func (e *Enforcer) ForAudience(c Caller, a Audience) []Draw {
	return e.appendAudience(nil, c, push.Distinct(a.Segments), push.Distinct(a.Tags))
}

func (e *Enforcer) appendAudience(draws []Draw, c Caller, segments, tags []string) []Draw {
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
	return draws
}

// Handler returns next behind the policy. Every request needs a key, so CORS and
// public routes go outside it. Next gets the whole body, and can call [CallerFrom].
//
// The bodies that are being read take at most 16 MiB for one key and 256 MiB in all; one
// that finds no room is answered 429. A body has 30 s to arrive for each MiB of MaxBodyBytes.
func (e *Enforcer) Handler(next http.Handler) http.Handler {
	need(e.policy.Authenticate != nil, "the Policy has no Authenticate: pass a function to DefaultPolicy")
	l := e.limiter
	return l.CountUnauthorized(e.Anonymous.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := e.policy.Authenticate(r)
		if err != nil || caller.Key == "" {
			e.turnAway(w, r, err)
			return
		}
		r = r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
		if e.admit(w, r, caller) {
			next.ServeHTTP(w, r)
		}
	}))
}

// admit decides the request of an authenticated caller, and answers it unless it may go on.
func (e *Enforcer) admit(w http.ResponseWriter, r *http.Request, caller Caller) bool {
	l := e.limiter
	exempt, report := l.exempt(r), response.ReportFor(w, &l.reporter)
	admits := func(r *http.Request, draws []Draw) bool {
		var d Decision
		if !exempt {
			l.answer(w, r, report, &d, l.decideFor(w, r, draws, &d))
		}
		return exempt || d.Allowed
	}
	addr, call := l.ClientIP(r), Call{Caller: caller, Read: push.IsRead(r.Method)}
	draws, _ := e.chain(make([]Draw, 0, inlineDraws), addr, call, nil)
	if call.Read {
		return admits(r, draws)
	}
	// The rest of a send's chain depends on its body, which is read only if IP admits it.
	if !admits(r, draws[:1]) {
		return false
	}
	body, fault := e.bodies.read(w, r, caller.Key)
	if fault == nil {
		call.Audience, fault = e.policy.Classify(r, body)
	} else {
		r = r.WithContext(uncancelled(r.Context())) // a read that fails cancels the context, but the call counts
	}
	if draws, fault = e.chain(draws[:0], addr, call, fault); !admits(r, draws[1:]) {
		return false
	}
	if fault != nil {
		WriteError(w, r, fault)
	}
	return fault == nil
}

var errNoCaller = errors.New("ratelimit: Authenticate returned no key and no error")

// turnAway answers a request that authentication gave no key for.
func (e *Enforcer) turnAway(w http.ResponseWriter, r *http.Request, err error) {
	status, message := http.StatusServiceUnavailable, "The API key could not be checked. Retry later."
	switch {
	case err == nil:
		status, message = http.StatusInternalServerError, "The server's authentication returned no key and no error."
		e.limiter.authFailed(r.Context(), errNoCaller, status)
	case errors.Is(err, ErrUnauthorized):
		status, message = http.StatusUnauthorized, "The API key is missing or wrong."
		if w.Header().Get("WWW-Authenticate") == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
	case errors.Is(err, ErrForbidden):
		status, message = http.StatusForbidden, "The API key is not allowed to make this request."
	case !errors.Is(err, context.Canceled) || r.Context().Err() == nil: // a client that hangs up is no fault of the server
		e.limiter.authFailed(r.Context(), err, status)
	}
	WriteError(w, r, &RequestError{Status: status, Message: message})
}

// authFailed tells the operator that authentication is broken. The text of err may quote
// the client's key, so only the observer gets it.
func (l *Limiter) authFailed(ctx context.Context, err error, status int) {
	l.notify(Event{Kind: EventAuthFailed, Err: err, ctx: ctx})
	if l.authLog.due(l.engine.Clock.Now()) {
		l.Logger().Error("ratelimit: Policy.Authenticate is failing; WithObserver gives its errors", "status", status, "error_type", fmt.Sprintf("%T", err))
	}
}

// CallerFrom returns the caller of the request with this context, behind [Enforcer.Handler].
func CallerFrom(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}

type callerKey struct{}
