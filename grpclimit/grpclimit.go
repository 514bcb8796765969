// Package grpclimit limits the calls of a grpc-go server. Add [UnaryServerInterceptor] and
// [StreamServerInterceptor] to the server. If a key or a cost is in the request message, call [Admit]
// in the handler.
//
// A server that runs on net/http, as Connect's does, needs only [ratelimit.Limiter.Middleware] and not
// this package.
//
// # Rules
//
// The interceptors take the same rules as the HTTP middleware, and obey the limiter's options for
// proxies and exemptions. A rule sees a call as a POST to /package.Service/Method. The request has the
// call's context, the peer's address as RemoteAddr, the peer's TLS state, the metadata as headers, and
// no body.
//
// # What a client gets
//
// A refused call fails with RESOURCE_EXHAUSTED. The time to wait is in a google.rpc.RetryInfo, and also
// in the trailer grpc-retry-pushback-ms, which a client's retry policy obeys. If waiting cannot help,
// that trailer is -1 and there is no RetryInfo. The key's usage is sent in trailers, in the limiter's
// header style.
//
// If the limiter cannot decide, the call fails with UNAVAILABLE, or with CANCELLED or DEADLINE_EXCEEDED
// if its context has ended. If a draw is not valid, the call fails with INTERNAL and the limiter logs why.
package grpclimit

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
)

// UnaryServerInterceptor returns an interceptor that applies rules to each unary call. It runs the
// call's handler only if l admits the draws of all the rules. Places taken from a [ratelimit.AtOnce]
// limit are freed when the handler returns or panics. With no rules, it admits every call.
//
// You can chain several of these interceptors, such as one before authentication and one after it.
// The client still gets one set of trailers.
//
// UnaryServerInterceptor panics if l or a rule is nil.
func UnaryServerInterceptor(l *ratelimit.Limiter, rules ...ratelimit.Rule) grpc.UnaryServerInterceptor {
	g := newGate(l, rules)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
		err = g.serve(ctx, info.FullMethod, func(ctx context.Context) error {
			resp, err = handler(ctx, req)
			return err
		})
		return resp, err
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. It applies the rules once, when a
// stream opens, and the stream keeps its places for as long as its handler runs. To limit a stream's
// messages, call [Admit] for each message.
func StreamServerInterceptor(l *ratelimit.Limiter, rules ...ratelimit.Rule) grpc.StreamServerInterceptor {
	g := newGate(l, rules)
	return func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return g.serve(stream.Context(), info.FullMethod, func(ctx context.Context) error {
			return handler(srv, &streamWithContext{stream, ctx})
		})
	}
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *streamWithContext) Context() context.Context { return s.ctx }

// Admit takes draws from inside a gRPC handler, as [ratelimit.Limiter.Decide] does in an HTTP handler.
// Pass the handler's context. The error is nil if the call is admitted. Otherwise it is the same gRPC
// status that an interceptor would give, and the handler should return it.
//
// Behind one of this package's interceptors, the draws are reported in the call's one set of trailers,
// and their places are freed when the handler returns. Several goroutines of one call may use Admit at
// once, and their draws are decided one at a time.
//
// With no such interceptor, Admit sets trailers only when it returns an error, and places are freed
// when ctx ends. The handler should then return the first error, because a second repeats the trailers.
func Admit(ctx context.Context, l *ratelimit.Limiter, draws ...ratelimit.Draw) (ratelimit.Decision, error) {
	method, _ := grpc.Method(ctx)
	c, outermost := joinCall(ctx, method)
	if !c.reply.lockUnlessDone(ctx) {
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
