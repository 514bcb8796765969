package otellimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otellimit"
)

func ExampleRegister() {
	mux := http.NewServeMux()

	l := ratelimit.New(otellimit.Register())
	perIP := l.Bucket("ip", ratelimit.PerHour(100))
	handler := l.Middleware(perIP.By(l.ClientIP))(mux)

	// In a server, tracing middleware around handler starts the span.
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("example")
	ctx, span := tracer.Start(context.Background(), "GET /")
	for range 101 {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	}
	span.End()

	for _, event := range spans.Ended()[0].Events() {
		attrs := attribute.NewSet(event.Attributes...)
		fmt.Println(event.Name, attrs.Encoded(attribute.DefaultEncoder()))
	}
	// Output:
	// ratelimit.refused ratelimit.bucket=ip,ratelimit.cost=1,ratelimit.reason=exhausted
}

func ExampleWithAttributes() {
	api := ratelimit.New(otellimit.Register(otellimit.WithAttributes(attribute.String("limiter", "api"))))
	login := ratelimit.New(otellimit.Register(otellimit.WithAttributes(attribute.String("limiter", "login"))))

	api.Bucket("ip", ratelimit.PerHour(100)).Allow("192.0.2.1")
	login.Bucket("ip", ratelimit.PerHour(5)).Allow("192.0.2.1")
}
