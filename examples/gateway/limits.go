package main

import (
	"context"
	"log"
	"math"
	"net/http"
	"strconv"

	"github.com/ratelimit/ratelimit"
)

// limit returns a handler that keeps each API key to its limits, and passes the requests
// that fit them to forward.
func limit(forward func(http.ResponseWriter, *http.Request, *completion), opts ...ratelimit.Option) http.Handler {
	l := ratelimit.New(append(opts, ratelimit.WithHeaderFunc(setHeaders))...)
	requests := l.Bucket("requests", ratelimit.PerMinute(60))
	tokens := l.Bucket("tokens", ratelimit.PerMinute(20_000))
	streams := l.Bucket("streams", ratelimit.AtOnce(4))

	// The middleware counts a request before its body is read. It also frees the
	// stream's place when the handler ends.
	return l.Middleware(requests.By(keyID))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, err := readCompletion(w, r)
		if err != nil {
			ratelimit.WriteError(w, r, err)
			return
		}
		// Drawing an estimate first keeps parallel streams from running up a debt.
		draw := tokens.For(keyID(r))
		d := l.Decide(w, r, streams.For(keyID(r)), draw.Cost(c.estimate()))
		if !d.Allowed {
			return
		}
		// This is deferred because the proxy panics if the client hangs up.
		defer func() {
			if err := settle(r.Context(), l, d, draw, c.used-c.estimate()); err != nil {
				log.Printf("settling the tokens of %s: %v", keyID(r), err)
			}
		}()
		forward(w, r, c)
	}))
}

// settle charges what a call used beyond its estimate, or refunds what it did not use.
// It works after ctx has ended.
func settle(ctx context.Context, l *ratelimit.Limiter, d ratelimit.Decision, draw ratelimit.Draw, excess int) error {
	if excess < 0 {
		return l.Refund(ctx, d, draw.Cost(-excess))
	}
	return l.Charge(ctx, draw.Cost(excess))
}

// setHeaders reports each limit apart, as in X-RateLimit-Remaining-Tokens. Headers go out
// before the stream, so they count its estimate.
func setHeaders(h http.Header, d ratelimit.Decision) {
	for _, q := range d.Quotas() {
		h.Set("X-RateLimit-Limit-"+q.Bucket, strconv.Itoa(q.Limit.Burst()))
		h.Set("X-RateLimit-Remaining-"+q.Bucket, strconv.Itoa(q.Remaining))
		h.Set("X-RateLimit-Reset-"+q.Bucket, strconv.Itoa(int(math.Ceil(q.Reset.Seconds()))))
	}
}
