package grpclimit_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// limitRPCs gives each client address 100 calls a second to the services on mux.
func limitRPCs(l *ratelimit.Limiter, mux *http.ServeMux) http.Handler {
	calls := l.Bucket("calls", ratelimit.PerSecond(100).WithBurst(200))
	return l.Middleware(calls.By(l.ClientIP))(mux)
}

// A server on net/http needs no interceptor. The middleware refuses a gRPC call in gRPC's own way.
func Example_connect() {
	handler := limitRPCs(ratelimit.New(), http.NewServeMux())

	for range 10_000 {
		r := httptest.NewRequest(http.MethodPost, "/shop.v1.Orders/List", strings.NewReader("a message"))
		r.Header.Set("Content-Type", "application/grpc")
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, r); w.Header().Get("Grpc-Status") != "" {
			fmt.Println("HTTP status", w.Code, "and gRPC status", w.Header().Get("Grpc-Status"))
			break
		}
	}
	// Output: HTTP status 200 and gRPC status 8
}
