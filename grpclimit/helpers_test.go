package grpclimit_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

const (
	checkMethod = healthpb.Health_Check_FullMethodName
	watchMethod = healthpb.Health_Watch_FullMethodName
)

type (
	request  = healthpb.HealthCheckRequest
	response = healthpb.HealthCheckResponse
)

// newLimiter returns a limiter on a fake clock.
func newLimiter(opts ...ratelimit.Option) (*ratelimit.Limiter, *clock.Mock) {
	mock := clock.NewMock()
	mock.Set(time.Unix(1_792_310_400, 0))
	return ratelimit.New(append(opts, ratelimit.WithClock(mock))...), mock
}

func everyone(*http.Request) string { return "" }

// A service is the health service, with one function as the handler of both of its kinds of call.
type service struct {
	healthpb.UnimplementedHealthServer
	handle func(context.Context) error
}

func succeed(context.Context) error { return nil }

func (s service) Check(ctx context.Context, _ *request) (*response, error) {
	return &response{}, s.handle(ctx)
}

func (s service) Watch(_ *request, stream grpc.ServerStreamingServer[response]) error {
	if err := s.handle(stream.Context()); err != nil {
		return err
	}
	return stream.Send(&response{})
}

// intercept returns the options for both interceptors.
func intercept(l *ratelimit.Limiter, rules ...ratelimit.Rule) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(grpclimit.UnaryServerInterceptor(l, rules...)),
		grpc.ChainStreamInterceptor(grpclimit.StreamServerInterceptor(l, rules...)),
	}
}

// serveGRPC serves handle on a real socket, and returns its address.
func serveGRPC(tb testing.TB, handle func(context.Context) error, opts ...grpc.ServerOption) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	server := grpc.NewServer(opts...)
	healthpb.RegisterHealthServer(server, service{handle: handle})
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(server.Stop)
	return listener.Addr().String()
}

// serveHTTP serves h on a real socket, in HTTP/1 and HTTP/2, and returns its address.
func serveHTTP(t *testing.T, h http.Handler) string {
	t.Helper()
	server := httptest.NewUnstartedServer(h)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func dial(tb testing.TB, addr string, opts ...grpc.DialOption) *grpc.ClientConn {
	tb.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

// An outcome is what a client saw of a call.
type outcome struct {
	code     codes.Code
	message  string
	wait     time.Duration     // from RetryInfo
	trailers map[string]string // those about limits, with repeated values joined by " | "
}

func limitsIn(md map[string][]string) map[string]string {
	found := map[string]string{}
	for name, values := range md {
		if name = strings.ToLower(name); strings.Contains(name, "ratelimit") || strings.Contains(name, "retry") {
			found[name] = strings.Join(values, " | ")
		}
	}
	return found
}

func outcomeOf(err error, trailer metadata.MD) outcome {
	s := status.Convert(err)
	return outcome{s.Code(), s.Message(), waitOf(err), limitsIn(trailer)}
}

// check makes a unary call, with metadata given as names and values.
func check(ctx context.Context, conn *grpc.ClientConn, pairs ...string) outcome {
	var trailer metadata.MD
	_, err := healthpb.NewHealthClient(conn).Check(metadata.AppendToOutgoingContext(ctx, pairs...), &request{}, grpc.Trailer(&trailer))
	return outcomeOf(err, trailer)
}

// watch reads a stream to its end.
func watch(ctx context.Context, conn *grpc.ClientConn) outcome {
	stream, err := healthpb.NewHealthClient(conn).Watch(ctx, &request{})
	if err != nil {
		return outcomeOf(err, nil)
	}
	return drain(stream)
}

func drain(stream grpc.ClientStream) outcome {
	for {
		if err := stream.RecvMsg(&response{}); errors.Is(err, io.EOF) {
			return outcomeOf(nil, stream.Trailer())
		} else if err != nil {
			return outcomeOf(err, stream.Trailer())
		}
	}
}
