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

// limitWithTelemetry limits each client address, and reports to OpenTelemetry.
func limitWithTelemetry(next http.Handler) http.Handler {
	l := ratelimit.New(otellimit.Register())
	perIP := l.Bucket("ip", ratelimit.PerHour(1000))
	return l.Middleware(perIP.By(l.ClientIP))(next)
}

// A refusal shows on the request's span.
func Example() {
	handler := limitWithTelemetry(http.NewServeMux())

	// In a server, tracing middleware around handler starts the span.
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("example")
	ctx, span := tracer.Start(context.Background(), "GET /")
	for range 1001 {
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
