package grpclimit_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

// newPublicServer returns a server that limits the calls and streams of each client address.
func newPublicServer(l *ratelimit.Limiter) *grpc.Server {
	perAddress := l.Bucket("addresses", ratelimit.PerSecond(50).WithBurst(100)).By(l.ClientIP)
	return grpc.NewServer(
		grpc.UnaryInterceptor(grpclimit.UnaryServerInterceptor(l, perAddress)),
		grpc.StreamInterceptor(grpclimit.StreamServerInterceptor(l, perAddress)),
	)
}

// newServer returns a server that limits each address before authentication, and each tenant after it.
// The interceptors authUnary and authStream must reject unknown callers, and put the tenant's ID in the
// context. The function tenantOf reads that ID back.
func newServer(l *ratelimit.Limiter, authUnary grpc.UnaryServerInterceptor, authStream grpc.StreamServerInterceptor,
	tenantOf func(context.Context) string, opts ...grpc.ServerOption,
) *grpc.Server {
	tenant := func(r *http.Request) string { return tenantOf(r.Context()) }
	addresses := l.Bucket("addresses", ratelimit.PerMinute(6000)).By(l.ClientIP)
	calls := l.Bucket("calls", ratelimit.PerSecond(50).WithBurst(100)).By(tenant)
	streams := l.Bucket("streams", ratelimit.AtOnce(20)).By(tenant)

	return grpc.NewServer(append(opts,
		grpc.ChainUnaryInterceptor(
			grpclimit.UnaryServerInterceptor(l, addresses),
			authUnary,
			grpclimit.UnaryServerInterceptor(l, calls),
		),
		grpc.ChainStreamInterceptor(
			grpclimit.StreamServerInterceptor(l, addresses),
			authStream,
			grpclimit.StreamServerInterceptor(l, calls, streams),
		),
	)...)
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// authUnary stands in for your authentication. It takes every caller for the tenant acme.
func authUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	return handler(context.WithValue(ctx, tenantKey{}, "acme"), req)
}

// authStream does the same for streams.
func authStream(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(srv, tenantStream{stream, context.WithValue(stream.Context(), tenantKey{}, "acme")})
}

type tenantStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s tenantStream) Context() context.Context { return s.ctx }

// A server limits each address, and a client reads how many calls it has left.
func Example() {
	callOnce(newPublicServer(ratelimit.New()))
	// Output: <nil> [99]
}

// A server limits each tenant that its authentication has verified.
func Example_tenants() {
	callOnce(newServer(ratelimit.New(), authUnary, authStream, tenantOf))
	// Output: <nil> [99]
}

// callOnce starts server, makes one call to it, and prints the error and the calls that are left.
func callOnce(server *grpc.Server) {
	healthpb.RegisterHealthServer(server, health.NewServer()) // stands in for your service
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()
	defer conn.Close()

	var trailer metadata.MD
	_, err = healthpb.NewHealthClient(conn).Check(context.Background(), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	fmt.Println(err, trailer.Get("ratelimit-remaining"))
}
