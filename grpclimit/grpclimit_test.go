package grpclimit_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/grpclimit"
)

// direct makes a unary call to handle through an interceptor, with no server.
func direct(ctx context.Context, interceptor grpc.UnaryServerInterceptor, handle func(context.Context) error) error {
	_, err := interceptor(ctx, nil, &grpc.UnaryServerInfo{FullMethod: checkMethod},
		func(ctx context.Context, _ any) (any, error) { return nil, handle(ctx) })
	return err
}

// from returns the context of a call from addr, with metadata given as names and values.
func from(addr string, pairs ...string) context.Context {
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr))})
	return metadata.NewIncomingContext(ctx, metadata.Pairs(pairs...))
}

// admitting returns a handler that makes draws, and returns the error of that.
func admitting(l *ratelimit.Limiter, draws ...ratelimit.Draw) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := grpclimit.Admit(ctx, l, draws...)
		return err
	}
}

func used(t *testing.T, l *ratelimit.Limiter, b *ratelimit.Bucket) int {
	t.Helper()
	d, err := l.Peek(t.Context(), b.For())
	require.NoError(t, err)
	return d.Quotas()[0].Used
}

func TestUsageGoesInTrailersInTheLimitersStyle(t *testing.T) {
	own := ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) {
		h.Set("Ratelimit-Left", fmt.Sprint(d.Remaining))
		h.Set("Ratelimit-Lines", "one\r\ntwo")
		h.Set("Ratelimit of calls", "1")
	})
	for _, c := range []struct {
		style ratelimit.Option
		want  map[string]string
	}{
		{ratelimit.WithHeaders(ratelimit.HeadersDefault), map[string]string{
			"ratelimit-limit": "10", "ratelimit-remaining": "9", "ratelimit-reset": "6", "ratelimit-policy": `10;w=60;burst=10;name="calls"`,
			"x-ratelimit-limit": "10", "x-ratelimit-remaining": "9", "x-ratelimit-reset": "1792310406",
		}},
		{ratelimit.WithHeaders(ratelimit.HeadersIETF), map[string]string{"ratelimit-policy": `"calls";q=10;w=60`, "ratelimit": `"calls";r=9;t=6`}},
		{ratelimit.WithHeaders(ratelimit.HeadersOnRefusal), map[string]string{}},
		{own, map[string]string{"ratelimit-left": "9"}},
	} {
		l, _ := newLimiter(c.style)
		byMethod := l.Bucket("calls", ratelimit.PerMinute(10)).By(func(r *http.Request) string { return r.URL.Path })
		conn := dial(t, serveGRPC(t, succeed, intercept(l, byMethod)...))
		assert.Equal(t, outcome{trailers: c.want}, check(t.Context(), conn))
		assert.Equal(t, outcome{trailers: c.want}, watch(t.Context(), conn))

		var header metadata.MD
		_, err := healthpb.NewHealthClient(conn).Check(t.Context(), &request{}, grpc.Header(&header))
		require.NoError(t, err)
		assert.Empty(t, limitsIn(header))
	}
}

func TestEveryValueOfAHeaderGoesInTheTrailers(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithHeaderFunc(func(h http.Header, _ ratelimit.Decision) {
		h["Ratelimit-A"], h["Ratelimit-B"] = []string{"1", "2"}, []string{"3", "4"}
	}))
	conn := dial(t, serveGRPC(t, succeed, intercept(l, l.Bucket("calls", ratelimit.PerMinute(10)).By(everyone))...))
	assert.Equal(t, map[string]string{"ratelimit-a": "1 | 2", "ratelimit-b": "3 | 4"}, check(t.Context(), conn).trailers)
}

func TestRulesGoByMethodAndMetadata(t *testing.T) {
	l, _ := newLimiter()
	tenant := func(r *http.Request) string { return r.Header.Get("X-Tenant") }
	conn := dial(t, serveGRPC(t, succeed, intercept(l, l.Bucket("checks", ratelimit.PerMinute(1)).By(tenant).On(checkMethod))...))
	assert.Equal(t, codes.OK, check(t.Context(), conn, "x-tenant", "a").code)
	assert.Equal(t, codes.ResourceExhausted, check(t.Context(), conn, "x-tenant", "a").code)
	assert.Equal(t, codes.OK, check(t.Context(), conn, "x-tenant", "b").code)
	assert.Equal(t, outcome{trailers: map[string]string{}}, watch(t.Context(), conn))
}

func TestARuleSeesTheAuthorityAndTLS(t *testing.T) {
	l, _ := newLimiter()
	ctx := peer.NewContext(from("192.0.2.1:1", ":authority", "api.example.com"),
		&peer.Peer{Addr: &net.UnixAddr{Name: "@"}, AuthInfo: credentials.TLSInfo{State: tls.ConnectionState{ServerName: "example.com"}}})
	var seen []string
	require.NoError(t, direct(ctx, grpclimit.UnaryServerInterceptor(l, func(r *http.Request) ratelimit.Draw {
		seen = []string{r.Host, r.TLS.ServerName, l.ClientIP(r)}
		return ratelimit.Draw{}
	}), succeed))
	assert.Equal(t, []string{"api.example.com", "example.com", ""}, seen)
}

func TestAPeerIsKeyedAsClientIPKeysIt(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8")), ratelimit.WithIPv6Prefix(56))
	var key string
	interceptor := grpclimit.UnaryServerInterceptor(l, func(r *http.Request) ratelimit.Draw {
		key = l.ClientIP(r)
		return ratelimit.Draw{}
	})
	for want, ctx := range map[string]context.Context{
		"192.0.2.1":           from("[::ffff:192.0.2.1]:1"),
		"2001:db8:0:100::/56": from("[2001:db8:0:1ff::1]:1"),
		"203.0.113.7":         from("10.0.0.1:1", "x-forwarded-for", "198.51.100.9", "x-forwarded-for", "203.0.113.7, 10.0.0.2"),
		"192.0.2.5":           from("192.0.2.5:1", "x-forwarded-for", "203.0.113.7"),
		"":                    context.Background(),
	} {
		require.NoError(t, direct(ctx, interceptor, succeed))
		assert.Equal(t, want, key)
	}
}

func TestAPeerOnAUnixSocketCannotNameItselfAfterAnAddress(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithExemptAddresses(netip.MustParsePrefix("10.0.0.0/8")))
	interceptor := grpclimit.UnaryServerInterceptor(l, l.Bucket("calls", ratelimit.PerMinute(1)).By(l.ClientIP))
	var got []codes.Code
	for _, name := range []string{"", "192.0.2.1:1", "10.0.0.1:1"} {
		ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.UnixAddr{Name: name, Net: "unix"}})
		got = append(got, status.Code(direct(ctx, interceptor, succeed)))
	}
	assert.Equal(t, []codes.Code{codes.OK, codes.ResourceExhausted, codes.ResourceExhausted}, got)
}

func TestExemptCallsDrawNothing(t *testing.T) {
	for _, exempt := range []ratelimit.Option{
		ratelimit.WithExemptRoutes("/grpc.health.v1.Health/"),
		ratelimit.WithExemptAddresses(netip.MustParsePrefix("127.0.0.0/8")),
	} {
		l, _ := newLimiter(exempt)
		closed := l.Bucket("closed", ratelimit.PerMinute(0))
		for _, opts := range [][]grpc.ServerOption{intercept(l, closed.By(everyone)), nil} {
			conn := dial(t, serveGRPC(t, admitting(l, closed.For()), opts...))
			assert.Equal(t, codes.OK, check(t.Context(), conn).code)
			assert.Equal(t, codes.OK, watch(t.Context(), conn).code)
		}
	}
}

func TestAStreamKeepsItsPlacesUntilItsHandlerReturns(t *testing.T) {
	l, mock := newLimiter()
	streams, own := l.Bucket("streams", ratelimit.AtOnce(1)), l.Bucket("own", ratelimit.AtOnce(1))
	entered, leave, first := make(chan error), make(chan struct{}), make(chan outcome)
	conn := dial(t, serveGRPC(t, func(ctx context.Context) error {
		entered <- admitting(l, own.For())(ctx)
		<-leave
		return nil
	}, intercept(l, streams.By(everyone))...))
	go func() { first <- watch(t.Context(), conn) }()
	require.NoError(t, <-entered)

	mock.Add(48 * time.Hour)
	second := watch(t.Context(), conn)
	assert.Equal(t, codes.ResourceExhausted, second.code)
	assert.Equal(t, time.Second, second.wait)
	assert.Equal(t, 1, used(t, l, own))

	close(leave)
	assert.Equal(t, codes.OK, (<-first).code)
	assert.Zero(t, used(t, l, streams))
	assert.Zero(t, used(t, l, own))
}

func TestACancelledCallKeepsItsPlaceWhileItsHandlerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		places := l.Bucket("places", ratelimit.AtOnce(1))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		require.NoError(t, direct(ctx, grpclimit.UnaryServerInterceptor(l, places.By(everyone)), func(context.Context) error {
			cancel()
			synctest.Wait()
			assert.Equal(t, 1, used(t, l, places))
			return nil
		}))
		assert.Zero(t, used(t, l, places))
	})
}

func TestAPanicFreesThePlaces(t *testing.T) {
	l, _ := newLimiter()
	places := l.Bucket("places", ratelimit.AtOnce(2))
	assert.PanicsWithValue(t, "broken", func() {
		_ = direct(t.Context(), grpclimit.UnaryServerInterceptor(l, places.By(everyone)), func(ctx context.Context) error {
			require.NoError(t, admitting(l, places.For())(ctx))
			assert.Equal(t, 2, used(t, l, places))
			panic("broken")
		})
	})
	assert.Zero(t, used(t, l, places))
}

func TestAHandlersRefusalIsThatOfAnInterceptor(t *testing.T) {
	l, _ := newLimiter()
	calls := l.Bucket("calls", ratelimit.PerMinute(1))
	require.True(t, calls.Allow())
	want := check(t.Context(), dial(t, serveGRPC(t, succeed, intercept(l, calls.By(everyone))...)))
	require.Equal(t, "60000", want.trailers["grpc-retry-pushback-ms"])
	for _, opts := range [][]grpc.ServerOption{intercept(l), nil} {
		conn := dial(t, serveGRPC(t, admitting(l, calls.For()), opts...))
		assert.Equal(t, want, check(t.Context(), conn))
		assert.Equal(t, want, watch(t.Context(), conn))
	}
}

func TestChainedInterceptorsAndAHandlerGiveOneSetOfTrailers(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithHeaders(ratelimit.HeadersIETF))
	outer, inner, own := l.Bucket("outer", ratelimit.PerHour(2)), l.Bucket("inner", ratelimit.PerMinute(9)), l.Bucket("own", ratelimit.PerMinute(1))
	conn := dial(t, serveGRPC(t, admitting(l, own.For()), slices.Concat(intercept(l, outer.By(everyone)), intercept(l, inner.By(everyone)))...))
	const policy = `"outer";q=2;w=3600, "inner";q=9;w=60, "own";q=1;w=60`
	assert.Equal(t, map[string]string{"ratelimit-policy": policy, "ratelimit": `"own";r=0;t=60`}, check(t.Context(), conn).trailers)

	// The retry must pass the outer bucket too, which this call has emptied.
	got := watch(t.Context(), conn)
	assert.Equal(t, 30*time.Minute, got.wait)
	assert.Equal(t, map[string]string{
		"ratelimit-policy": policy, "ratelimit": `"own";r=0;t=60`, "retry-after": "1800", "grpc-retry-pushback-ms": "1800000",
	}, got.trailers)
}

func TestTheWaitIsSentOnlyIfTheCallEndsInTheRefusal(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithHeaders(ratelimit.HeadersNone))
	refuse := admitting(l, l.Bucket("closed", ratelimit.PerMinute(0)).For())
	trailers := func(end func(refusal error) error) map[string]string {
		return check(t.Context(), dial(t, serveGRPC(t, func(ctx context.Context) error { return end(refuse(ctx)) }, intercept(l)...))).trailers
	}
	assert.Empty(t, trailers(func(error) error { return nil }))
	assert.Empty(t, trailers(func(error) error { return status.Error(codes.Aborted, "try again") }))
	assert.Equal(t, map[string]string{"grpc-retry-pushback-ms": "-1"}, trailers(func(err error) error { return fmt.Errorf("importing: %w", err) }))
}

func TestGoroutinesOfOneCallMayDrawTogether(t *testing.T) {
	l, _ := newLimiter()
	messages := l.Bucket("messages", ratelimit.PerMinute(50))
	got := make([]codes.Code, 100)
	require.NoError(t, direct(t.Context(), grpclimit.UnaryServerInterceptor(l), func(ctx context.Context) error {
		var wg sync.WaitGroup
		for i := range got {
			wg.Go(func() { got[i] = status.Code(admitting(l, messages.For())(ctx)) })
		}
		wg.Wait()
		return nil
	}))
	slices.Sort(got)
	assert.Equal(t, slices.Concat(slices.Repeat([]codes.Code{codes.OK}, 50), slices.Repeat([]codes.Code{codes.ResourceExhausted}, 50)), got)
}

func TestADrawThatIsStillHeldEndsWithItsHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		places := l.Bucket("places", ratelimit.AtOnce(1))
		held := make(chan error, 1)
		require.NoError(t, direct(t.Context(), grpclimit.UnaryServerInterceptor(l, places.By(everyone)), func(ctx context.Context) error {
			go func() { held <- admitting(l, places.For().HoldUpTo(ratelimit.Forever))(ctx) }()
			synctest.Wait()
			return nil
		}))
		assert.Equal(t, codes.Canceled, status.Code(<-held))
		assert.Zero(t, used(t, l, places))
	})
}

func TestADrawBehindAHeldOneKeepsItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		slow := l.Bucket("slow", ratelimit.PerHour(1))
		require.NoError(t, direct(t.Context(), grpclimit.UnaryServerInterceptor(l, slow.By(everyone)), func(ctx context.Context) error {
			go func() { _ = admitting(l, slow.For("").HoldUpTo(ratelimit.Forever))(ctx) }()
			synctest.Wait()
			start := time.Now()
			soon, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.Equal(t, codes.DeadlineExceeded, status.Code(admitting(l, slow.For("other"))(soon)))
			assert.Equal(t, time.Second, time.Since(start))
			return nil
		}))
	})
}

func TestACallWhoseContextHasEndedKeepsThatCode(t *testing.T) {
	l, _ := newLimiter()
	interceptor := grpclimit.UnaryServerInterceptor(l, l.Bucket("calls", ratelimit.PerMinute(9)).By(everyone))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, codes.Canceled, status.Code(direct(cancelled, interceptor, succeed)))
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	assert.Equal(t, codes.DeadlineExceeded, status.Code(direct(late, interceptor, succeed)))
}

func TestADrawThatIsNotValidIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	l, _ := newLimiter(ratelimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	handle := admitting(l, l.Bucket("calls", ratelimit.PerMinute(9)).For().Cost(-1))
	for range 3 {
		assert.Equal(t, codes.Internal, status.Code(handle(t.Context())))
	}
	assert.Equal(t, 1, strings.Count(log.String(), "the cost is negative"))
}

func TestMistakesInSetUpPanic(t *testing.T) {
	assert.PanicsWithValue(t, "grpclimit: the limiter is nil: make one with ratelimit.New", func() { grpclimit.UnaryServerInterceptor(nil) })
	assert.PanicsWithValue(t, "ratelimit: a Rule is nil: make one with Bucket.By, or leave it out",
		func() { grpclimit.StreamServerInterceptor(ratelimit.New(), nil) })
}
