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

// A Policy configures the standard policy for a push notification API. It has six limits, and functions that
// tell who is calling and whom they send to. Start from [DefaultPolicy], change the fields that differ, and
// pass it to [Limiter.Enforce].
//
// A send is a request with any method but GET, HEAD, OPTIONS and TRACE. Its audience is the segments and tags
// that its body names.
type Policy struct {
	IP        Limit // for each address: every call with a valid API key; default 6,000 a minute
	Send      Limit // for each API key: sends with no audience; default 50 a second, burst 100
	Broadcast Limit // for each API key: sends with an audience; default 30 a minute, burst 10
	Read      Limit // for each API key: GET, HEAD, OPTIONS and TRACE; default 20 a second, burst 40
	Audience  Limit // for each app and segment or tag: sends to it; default 10 a minute
	Anonymous Limit // for each address: calls that are answered 401 or 403; default 120 a minute

	// Authenticate checks a request's API key and returns the caller. To reject the request, it returns
	// [ErrUnauthorized] or [ErrForbidden]. Any other error is answered 503, takes no tokens, and goes to the
	// observer as an [EventAuthFailed]. Authenticate may be nil if you do not use [Enforcer.Handler].
	Authenticate func(*http.Request) (Caller, error)

	// Classify returns the audience of a send, given the request and its whole body. If it returns an error,
	// [WriteError] answers the request.
	//
	// The default reads the included_segments and tag fields as encoding/json would. It answers 400 to a body
	// that is neither empty nor JSON. It also sets the request's Content-Type to application/json, so that the
	// handler does not decode the body as a form and find a different audience.
	Classify func(r *http.Request, body []byte) (Audience, error)

	// MaxBodyBytes is the size of the largest body that is accepted. A larger one is answered 413.
	// The default is 1 MiB.
	MaxBodyBytes int
}

// A Caller is the owner of an API key that authentication has verified.
type Caller struct {
	Key string // the ID of the API key, not the secret itself
	App string // the app that the API key belongs to; if empty, the API key counts as an app of its own
}

// An Audience is the segments and tags that a send is addressed to. It may have at most 100 of each. Names are
// compared without regard to letter case or surrounding spaces, and blank names are ignored.
//
// A body may give a tag as a JSON object. The tag's name is then a text such as {"key":"plan","value":"pro"},
// with those two members in that order and no spaces.
type Audience struct {
	Segments, Tags []string
}

// [Policy.Authenticate] returns one of these errors, or an error that wraps one, to reject a request.
var (
	ErrUnauthorized = errors.New("ratelimit: the key is missing or wrong")  // answered 401
	ErrForbidden    = errors.New("ratelimit: the key may not be used here") // answered 403
)

// DefaultPolicy returns a Policy that has the given Authenticate function. Every other field has the default
// that [Policy] states.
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

// An Enforcer applies a [Policy], either as HTTP middleware or to a direct call. Make one with
// [Limiter.Enforce]. It is safe for concurrent use.
//
// The fields are the policy's buckets. Use them to change a limit while the server runs, or to read a key's
// usage. Each bucket's name is the name of its field in lower case.
//
// IP and Anonymous are keyed on [Limiter.ClientIP]. Send, Broadcast and Read are keyed on the caller's Key.
// For the keys of Audience, see [Enforcer.ForAudience].
type Enforcer struct {
	IP, Send, Broadcast, Read, Audience, Anonymous *Bucket

	limiter *Limiter
	policy  Policy
	bodies  bodyReader
}

// Enforce declares the six buckets of p in l, and returns an Enforcer that draws from them. It panics if p is not
// valid, or if l already has a bucket with one of their names.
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

// A Call describes one call to the API, for [Enforcer.Take].
type Call struct {
	Addr     netip.Addr // the client's address
	Caller   Caller     // if it has no Key, the call draws only from Anonymous
	Read     bool       // the call is a read and not a send, so Audience is ignored
	Audience Audience   // whom a send is addressed to, if anyone
}

// Take decides a call that did not arrive over HTTP. It draws from the same buckets as [Enforcer.Handler].
//
// It returns the errors of [Limiter.Take]. It also returns a [*RequestError] if the audience has more than 100
// segments or 100 tags. Such a call still takes a token from IP and from Broadcast.
func (e *Enforcer) Take(ctx context.Context, c Call) (Decision, error) {
	draws, fault := e.chain(make([]Draw, 0, inlineDraws), e.limiter.AddrKey(c.Addr), c, nil)
	d, err := e.limiter.Take(ctx, draws...)
	if d.Allowed && fault != nil {
		return Decision{}, fault
	}
	return d, err
}

// chain appends to draws the draws of a call from addr. If the caller has an API key, the first draw is always
// from IP.
//
// fault is what is wrong with the send, if anything is, such as a body that could not be read. A faulty send
// counts against its API key but not against any audience. chain returns fault, or errLargeAudience if it finds
// that the audience is too large.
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

// ForAudience returns the draws that the Audience bucket gets when the caller c sends to the audience a. There is
// one for each distinct segment and tag. Pass them to [Limiter.Peek] or [Limiter.Reset]. If c has an App, its Key is ignored.
func (e *Enforcer) ForAudience(c Caller, a Audience) []Draw {
	return e.appendAudience(nil, c, push.Distinct(a.Segments), push.Distinct(a.Tags))
}

func (e *Enforcer) appendAudience(draws []Draw, c Caller, segments, tags []string) []Draw {
	app, owner := c.App, "app"
	if app == "" {
		app, owner = c.Key, "key" // so that it shares no count with an app that has the same ID
	}
	for _, name := range segments {
		draws = append(draws, e.Audience.For(app, owner, "segment", name))
	}
	for _, name := range tags {
		draws = append(draws, e.Audience.For(app, owner, "tag", name))
	}
	return draws
}

// Handler returns a handler that authenticates each request, applies the policy, and calls next if the request
// is admitted. The next handler can read the whole body, and gets the caller from [CallerFrom]. Handler panics
// if the Policy has no Authenticate.
//
// Every request needs an API key, so put CORS middleware and public routes outside this handler.
//
// Handler reads the body of each send into memory. The bodies that are being read may use 16 MiB for one API
// key, and 256 MiB in all. A body that would exceed that is answered 429. A body has 30 s to arrive for each
// MiB of MaxBodyBytes. A slower body is answered 408.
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

// admit reports whether the request of an authenticated caller may go on. If not, admit has answered it.
func (e *Enforcer) admit(w http.ResponseWriter, r *http.Request, caller Caller) bool {
	l := e.limiter
	exempt, report := l.exempt(r), response.ReportFor(w, &l.reporter)
	admits := func(r *http.Request, draws []Draw) bool {
		var d Decision
		if !exempt {
			l.answer(w, r, report, &d, l.decideRequest(w, r, draws, &d))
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
		r = r.WithContext(uncancelled(r.Context())) // a failed read cancels the context, but the call must still be counted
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

// turnAway answers a request for which Authenticate returned an error, or a Caller with no Key.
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

// authFailed tells the operator that authentication is broken. The text of err may quote the client's API key,
// so it goes to the observer and not to the log.
func (l *Limiter) authFailed(ctx context.Context, err error, status int) {
	l.notify(Event{Kind: EventAuthFailed, Err: err, ctx: ctx})
	if l.authLog.due(l.engine.Clock.Now()) {
		l.Logger().Error("ratelimit: Policy.Authenticate is failing; WithObserver gives its errors", "status", status, "error_type", fmt.Sprintf("%T", err))
	}
}

// CallerFrom returns the caller that [Enforcer.Handler] authenticated for the request with this context.
// It reports false if the request did not pass through that handler.
func CallerFrom(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}

type callerKey struct{}
