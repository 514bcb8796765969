// Package grpclimit limits the calls of a gRPC server.
//
// A refusal is RESOURCE_EXHAUSTED, with the wait in a google.rpc.RetryInfo and in the trailer
// grpc-retry-pushback-ms, which a client's retry policy obeys. If waiting cannot help, that trailer
// is -1 and there is no RetryInfo. The limit figures go in trailers, in the limiter's header style.
//
// A call that gets no decision is UNAVAILABLE, or has the code of its context if that has ended. A
// draw that is not valid is INTERNAL, and the limiter logs it.
//
// # Rules
//
// The rules are those of [ratelimit.Limiter.Middleware], and so are the options for proxies and
// exemptions. They see a call as the HTTP/2 request that it is: a POST to /package.Service/Method, with the
// call's context, its peer as RemoteAddr and TLS, its metadata as headers, and no body.
//
// A server that runs on net/http, as Connect's does, needs only that middleware and not this package.
package grpclimit

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
)

// UnaryServerInterceptor returns an interceptor that runs a call's handler if l admits the
// draws of rules. Places in flight are freed when the handler returns or panics.
//
// Interceptors may be chained, such as one before authentication and one after it.
// A call still has one set of trailers. It panics if l or a rule is nil.
func UnaryServerInterceptor(l *ratelimit.Limiter, rules ...ratelimit.Rule) grpc.UnaryServerInterceptor {
	limit := newGate(l, rules)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
		err = limit.serve(ctx, info.FullMethod, func(ctx context.Context) error {
			resp, err = handler(ctx, req)
			return err
		})
		return resp, err
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. A stream draws once, as it
// opens, and keeps its places however long it lasts. To count its messages, call [Admit] for each.
func StreamServerInterceptor(l *ratelimit.Limiter, rules ...ratelimit.Rule) grpc.StreamServerInterceptor {
	limit := newGate(l, rules)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return limit.serve(stream.Context(), info.FullMethod, func(ctx context.Context) error {
			return handler(srv, &streamWithContext{stream, ctx})
		})
	}
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *streamWithContext) Context() context.Context { return s.ctx }

// Admit is [ratelimit.Limiter.Decide] for the handler of the call with the context ctx. The error is nil if
// the call may go on. Otherwise it is the status that an interceptor would give, for the handler to return.
//
// Behind an interceptor, the draws join the call's one set of trailers, and their places are freed when
// the handler returns. Goroutines of one call may use Admit together, and are decided one at a time. With no
// interceptor, only an error sets trailers, and places are freed when ctx ends.
func Admit(ctx context.Context, l *ratelimit.Limiter, draws ...ratelimit.Draw) (ratelimit.Decision, error) {
	method, _ := grpc.Method(ctx)
	c, outermost := joinCall(ctx, method)
	if !c.reply.lockWithin(ctx) {
		return ratelimit.Decision{}, status.FromContextError(ctx.Err()).Err()
	}
	defer c.reply.unlock()
	d := l.Decide(c.writer, newRequest(ctx, c.method), draws...)
	if d.Allowed {
		return d, nil
	}
	err := c.reply.takeError(ctx)
	if outermost { // gRPC adds to trailers and never replaces them, so only the end of a call may set them
		c.reply.setTrailer(ctx, err)
	}
	return d, err
}

// A gate is a limiter's middleware, which calls are passed through as HTTP requests.
type gate func(http.Handler) http.Handler

func newGate(l *ratelimit.Limiter, rules []ratelimit.Rule) gate {
	if l == nil {
		panic("grpclimit: the limiter is nil: make one with ratelimit.New")
	}
	return l.Middleware(rules...)
}

// serve runs handler if the call is admitted, and returns the error that the call ends with.
func (g gate) serve(ctx context.Context, method string, handler func(context.Context) error) (err error) {
	c, outermost := joinCall(ctx, method)
	c.reply.lock()
	defer c.reply.unlock()
	if outermost {
		defer func() { c.reply.setTrailer(ctx, err) }() // also for the answer to a panic
	}
	admitted := false
	g(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c.reply.unlock()
		defer c.reply.lock()
		// A goroutine that the handler leaves waiting in Admit has the lock, and must give it up.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		admitted, err = true, handler(context.WithValue(ctx, callKey{}, call{method, c.reply, w}))
	})).ServeHTTP(c.writer, newRequest(ctx, method))
	if !admitted {
		return c.reply.takeError(ctx)
	}
	return err
}

// A call is what an interceptor leaves in the context for those further in, and for Admit.
type call struct {
	method string
	reply  *reply
	writer http.ResponseWriter // reply, as the middleware of the interceptors so far has wrapped it
}

type callKey struct{}

// joinCall returns the call that an interceptor further out has begun, or else a new one.
func joinCall(ctx context.Context, method string) (c call, outermost bool) {
	if c, ok := ctx.Value(callKey{}).(call); ok {
		return c, false
	}
	r := &reply{locked: make(chan struct{}, 1), header: http.Header{}}
	return call{method, r, r}, true
}
