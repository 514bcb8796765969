package recipes

import (
	"context"
	"net/http"
	"net/netip"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// withStandardPolicy puts api behind the standard policy. findCaller is your look-up of an API key.
func withStandardPolicy(
	l *ratelimit.Limiter, api http.Handler,
	findCaller func(ctx context.Context, apiKey string) (caller ratelimit.Caller, found bool, err error),
) (http.Handler, *ratelimit.Enforcer) {
	p := ratelimit.DefaultPolicy(func(r *http.Request) (ratelimit.Caller, error) {
		caller, found, err := findCaller(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if err == nil && !found {
			err = ratelimit.ErrUnauthorized
		}
		return caller, err
	})
	p.Send = ratelimit.PerSecond(100).WithBurst(200) // optional: replace any of the default limits
	e := l.Enforce(p)
	return e.Handler(api), e
}

// resetSegment lets an app send to a segment again at once.
func resetSegment(ctx context.Context, l *ratelimit.Limiter, e *ratelimit.Enforcer, app, segment string) error {
	draws := e.ForAudience(ratelimit.Caller{App: app}, ratelimit.Audience{Segments: []string{segment}})
	return l.Reset(ctx, draws...)
}

// maySendToSegments applies the policy to a send that did not arrive over HTTP.
func maySendToSegments(
	ctx context.Context, e *ratelimit.Enforcer, addr netip.Addr, caller ratelimit.Caller, segments []string,
) (bool, error) {
	d, err := e.Take(ctx, ratelimit.Call{Addr: addr, Caller: caller, Audience: ratelimit.Audience{Segments: segments}})
	return d.Allowed, err
}
