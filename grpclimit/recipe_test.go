package grpclimit_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

func TestTheManualsServerLimitsATenantsCallsAndStreamsTogether(t *testing.T) {
	l, _ := newLimiter()
	server := newServer(l, authUnary, authStream, tenantOf)
	healthpb.RegisterHealthServer(server, service{handle: succeed})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := dial(t, listener.Addr().String())

	for range 50 {
		require.Equal(t, codes.OK, check(t.Context(), conn).code)
		require.Equal(t, codes.OK, watch(t.Context(), conn).code)
	}
	for _, refused := range []outcome{check(t.Context(), conn), watch(t.Context(), conn)} {
		assert.Equal(t, codes.ResourceExhausted, refused.code)
		assert.Equal(t, "Too many requests. Retry after 1 second.", refused.message)
		assert.Equal(t, "20", refused.trailers["grpc-retry-pushback-ms"])
	}
}
