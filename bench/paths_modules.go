package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
	"github.com/ratelimit/ratelimit/limitfile"
	"github.com/ratelimit/ratelimit/otellimit"
)

// A noTransport drops the trailers of a call.
type noTransport struct{ grpc.ServerTransportStream }

func (noTransport) SetTrailer(metadata.MD) error { return nil }

// modulePaths are those of otellimit, grpclimit and limitfile.
func modulePaths() []path {
	loading := func(name string, overrides int) path {
		return path{name, func() op {
			text := []byte("b:\n  limit: 100/min\n  overrides:\n")
			for i, key := range addresses(scaled(overrides)) {
				text = fmt.Appendf(text, "    %s: %d/min\n", key, 1000*(1+i%5))
			}
			file := filepath.Join(scratch, "limits.yaml")
			ok(os.WriteFile(file, text, 0o600))
			l := ratelimit.New()
			b := l.Bucket("b", roomy)
			return func(int) bool { return limitfile.Load(l, file) == nil && b.BaseLimit() == ratelimit.PerMinute(100) }
		}}
	}
	return []path{
		{"`PerIP`, with `otellimit`", func() op {
			meters := metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))
			return requests(ratelimit.PerIP(roomy, otellimit.Register(otellimit.WithMeterProvider(meters)))(handler), http.StatusOK, nil)()
		}},
		onBucket("`grpclimit`, a unary call", roomy, func(l *ratelimit.Limiter, b *ratelimit.Bucket) op {
			call := metadata.NewIncomingContext(ctx, metadata.Pairs(":authority", "api.example.com", "content-type", "application/grpc", "authorization", "Bearer key"))
			call = peer.NewContext(call, &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 50001}})
			call = grpc.NewContextWithServerTransportStream(call, noTransport{})
			intercept, info := grpclimit.UnaryServerInterceptor(l, b.By(l.ClientIP)), &grpc.UnaryServerInfo{FullMethod: "/shop.Orders/Get"}
			return func(int) bool {
				return must(intercept(call, nil, info, func(context.Context, any) (any, error) { return true, nil })) == true
			}
		}),
		loading("`limitfile.Load`, 1,000 overrides", 1000),
		loading("`limitfile.Load`, 100,000 overrides", 100_000),
	}
}
