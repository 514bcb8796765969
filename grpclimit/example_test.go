package grpclimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

func Example() {
	l := ratelimit.New(ratelimit.WithExemptRoutes("/grpc.health.v1.Health/"))
	calls := l.Bucket("calls", ratelimit.PerSecond(100).WithBurst(200)).By(l.ClientIP)
	streams := l.Bucket("streams", ratelimit.AtOnce(50)).By(l.ClientIP)

	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclimit.UnaryServerInterceptor(l, calls)),
		grpc.ChainStreamInterceptor(grpclimit.StreamServerInterceptor(l, calls, streams)),
	)
	defer server.Stop()
}

// A server on net/http needs no interceptor.
func Example_connect() {
	mux := http.NewServeMux() // with the handlers of your services

	l := ratelimit.New(ratelimit.WithExemptRoutes("/grpc.health.v1.Health/"))
	calls := l.Bucket("calls", ratelimit.PerSecond(100).WithBurst(200)).By(l.ClientIP)
	server := &http.Server{Addr: ":8443", Handler: l.Middleware(calls)(mux), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServeTLS("cert.pem", "key.pem"))
}

type tenantKey struct{}

// tenantOf returns the tenant that authenticate has put in ctx.
func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// authenticate stands for an interceptor that verifies the caller.
func authenticate(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	return handler(context.WithValue(ctx, tenantKey{}, "acme"), req)
}

func ExampleUnaryServerInterceptor() {
	l := ratelimit.New()

	tenant := func(r *http.Request) string { return tenantOf(r.Context()) }
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(
		grpclimit.UnaryServerInterceptor(l, l.Bucket("address", ratelimit.PerMinute(6000)).By(l.ClientIP)),
		authenticate,
		grpclimit.UnaryServerInterceptor(l,
			l.Bucket("orders", ratelimit.PerSecond(50).WithBurst(100)).By(tenant).On("/shop.v1.Orders/"),
			l.Bucket("exports", ratelimit.AtOnce(2)).By(tenant).On("/shop.v1.Orders/Export"),
		),
	))
	defer server.Stop()
}

func ExampleAdmit() {
	l := ratelimit.New()
	items := l.Bucket("items", ratelimit.PerMinute(1000))

	importItems := func(ctx context.Context, names []string) error {
		if _, err := grpclimit.Admit(ctx, l, items.For(tenantOf(ctx)).Cost(len(names))); err != nil {
			return err
		}
		return nil
	}

	fmt.Println(importItems(context.Background(), make([]string, 600)))
	fmt.Println(importItems(context.Background(), make([]string, 600)))
	// Output:
	// <nil>
	// rpc error: code = ResourceExhausted desc = Too many requests. Retry after 12 seconds.
}

const retryPolicy = `{"methodConfig": [{
	"name": [{}],
	"retryPolicy": {
		"maxAttempts": 4,
		"initialBackoff": "0.2s", "maxBackoff": "5s", "backoffMultiplier": 2,
		"retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]
	}
}]}`

// A client with a retry policy waits for as long as a refusal says.
func Example_client() {
	target, creds := "api.example.com:443", credentials.NewTLS(nil)

	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(creds), grpc.WithDefaultServiceConfig(retryPolicy))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
}

// waitOf returns the wait that err asks for, or 0 if it names none.
func waitOf(err error) time.Duration {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
}
