package grpclimit_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

// An idleStream is a stream that has only a context.
type idleStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s idleStream) Context() context.Context { return s.ctx }

// A noTransport drops the trailers of a call.
type noTransport struct{ grpc.ServerTransportStream }

func (noTransport) SetTrailer(metadata.MD) error { return nil }

func limiting(limit ratelimit.Limit, style ratelimit.HeaderStyle) (*ratelimit.Limiter, ratelimit.Rule) {
	l := ratelimit.New(ratelimit.WithHeaders(style))
	return l, l.Bucket("calls", limit).By(l.ClientIP)
}

var plenty = ratelimit.PerSecond(1e9)

// BenchmarkInterceptor times the interceptors alone, without gRPC's work to send the trailers.
func BenchmarkInterceptor(b *testing.B) {
	ctx, cancel := context.WithCancel(from("192.0.2.1:50001",
		":authority", "api.example.com", "content-type", "application/grpc", "user-agent", "grpc-go", "authorization", "Bearer key"))
	defer cancel()
	ctx = grpc.NewContextWithServerTransportStream(ctx, noTransport{})
	unary := func(limit ratelimit.Limit, style ratelimit.HeaderStyle) func(*testing.B) {
		interceptor := grpclimit.UnaryServerInterceptor(limiting(limit, style))
		return func(b *testing.B) {
			b.Helper()
			for b.Loop() {
				_ = direct(ctx, interceptor, succeed)
			}
		}
	}
	b.Run("unary", unary(plenty, ratelimit.HeadersDefault))
	b.Run("unary with no figures", unary(plenty, ratelimit.HeadersNone))
	b.Run("unary refused", unary(ratelimit.PerDay(1), ratelimit.HeadersDefault))
	b.Run("stream in flight", func(b *testing.B) {
		interceptor := grpclimit.StreamServerInterceptor(limiting(ratelimit.AtOnce(1), ratelimit.HeadersDefault))
		stream, info := &idleStream{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: watchMethod}
		for b.Loop() {
			_ = interceptor(nil, stream, info, func(any, grpc.ServerStream) error { return nil })
		}
	})
}

// BenchmarkSocket times a whole unary call, with its client in the same process.
func BenchmarkSocket(b *testing.B) {
	through := func(opts ...grpc.ServerOption) func(*testing.B) {
		return func(b *testing.B) {
			b.Helper()
			conn := dial(b, serveGRPC(b, succeed, opts...))
			for b.Loop() {
				if err := conn.Invoke(b.Context(), checkMethod, &request{}, &response{}); err != nil {
					b.Fatal(err)
				}
			}
		}
	}
	b.Run("no limiter", through())
	b.Run("limited", through(intercept(limiting(plenty, ratelimit.HeadersDefault))...))
	b.Run("limited with no figures", through(intercept(limiting(plenty, ratelimit.HeadersNone))...))
}
