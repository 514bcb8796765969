package grpclimit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ratelimit/ratelimit"
)

// These tests put real clients in front of the interceptors, and of the root's HTTP middleware.

// A client makes one kind of call to a server.
type client struct {
	name string
	grpc bool // it speaks gRPC on HTTP/2, which is all that a grpc.Server takes
	open bool // it never ends its request, so only a refusal ends the call
	call func(t *testing.T, addr string) outcome
}

func clients() []client {
	all := []client{
		{"grpc-go/unary", true, false, func(t *testing.T, addr string) outcome { return check(t.Context(), dial(t, addr)) }},
		{"grpc-go/stream", true, false, func(t *testing.T, addr string) outcome { return watch(t.Context(), dial(t, addr)) }},
		{"grpc-go/open stream", true, true, func(t *testing.T, addr string) outcome {
			stream, err := dial(t, addr).NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, watchMethod)
			require.NoError(t, err)
			return drain(stream)
		}},
	}
	for protocol, opts := range map[string][]connect.ClientOption{
		"connect":      nil,
		"connect json": {connect.WithProtoJSON()},
		"connect get":  {connect.WithHTTPGet(), connect.WithIdempotency(connect.IdempotencyNoSideEffects)},
		"grpc":         {connect.WithGRPC()},
		"grpc-web":     {connect.WithGRPCWeb()},
	} {
		for _, version := range []int{1, 2} {
			add := func(kind, method string, call func(context.Context, *connectClient) error) {
				name := fmt.Sprintf("connect-go/%s/http%d/%s", protocol, version, kind)
				all = append(all, client{name, protocol == "grpc" && version == 2, kind == "open stream", func(t *testing.T, addr string) outcome {
					c := connect.NewClient[request, response](httpClient(t, version), "http://"+addr+method, opts...)
					return connectOutcome(t, call(t.Context(), c))
				}})
			}
			add("unary", checkMethod, connectUnary)
			add("stream", watchMethod, connectStream)
			if version == 2 {
				add("open stream", watchMethod, connectOpenStream)
			}
		}
	}
	return all
}

type connectClient = connect.Client[request, response]

func connectUnary(ctx context.Context, c *connectClient) error {
	_, err := c.CallUnary(ctx, connect.NewRequest(&request{}))
	return err
}

func connectStream(ctx context.Context, c *connectClient) error {
	stream, err := c.CallServerStream(ctx, connect.NewRequest(&request{}))
	if err != nil {
		return err
	}
	defer stream.Close()
	for more := true; more; {
		more = stream.Receive()
	}
	return stream.Err()
}

func connectOpenStream(ctx context.Context, c *connectClient) error {
	stream := c.CallBidiStream(ctx)
	defer func() { _ = stream.CloseResponse() }()
	if err := stream.Send(&request{}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	_, err := stream.Receive()
	return err
}

func httpClient(t *testing.T, version int) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(version == 1)
	transport.Protocols.SetUnencryptedHTTP2(version == 2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func connectOutcome(t *testing.T, err error) outcome {
	if err == nil {
		return outcome{}
	}
	var e *connect.Error
	require.ErrorAs(t, err, &e)
	got := outcome{code: codes.Code(e.Code()), message: e.Message(), trailers: limitsIn(e.Meta())}
	for _, detail := range e.Details() {
		value, err := detail.Value()
		require.NoError(t, err)
		got.wait = value.(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
	}
	return got
}

// connectService is the health service on net/http.
func connectService() http.Handler {
	mux := http.NewServeMux()
	mux.Handle(checkMethod, connect.NewUnaryHandlerSimple(checkMethod,
		func(context.Context, *request) (*response, error) { return &response{}, nil },
		connect.WithIdempotency(connect.IdempotencyNoSideEffects)))
	mux.Handle(watchMethod, connect.NewServerStreamHandlerSimple(watchMethod,
		func(_ context.Context, _ *request, stream *connect.ServerStream[response]) error {
			return stream.Send(&response{})
		}))
	return mux
}

// servers are the two ways to put a rule in front of the service. Each returns an address.
var servers = map[string]func(*testing.T, *ratelimit.Limiter, ratelimit.Rule) string{
	"interceptors": func(t *testing.T, l *ratelimit.Limiter, rule ratelimit.Rule) string {
		return serveGRPC(t, succeed, intercept(l, rule)...)
	},
	"middleware": func(t *testing.T, l *ratelimit.Limiter, rule ratelimit.Rule) string {
		return serveHTTP(t, l.Middleware(rule)(connectService()))
	},
}

// everyClientSees checks a call of each client to each server that can take it.
func everyClientSees(t *testing.T, l *ratelimit.Limiter, rule ratelimit.Rule, want outcome) {
	for name, serve := range servers {
		addr := serve(t, l, rule)
		for _, c := range clients() {
			if (c.grpc || name == "middleware") && (!c.open || want.code != codes.OK) {
				t.Run(name+"/"+c.name, func(t *testing.T) {
					if got := c.call(t, addr); want.code == codes.OK {
						assert.Equal(t, codes.OK, got.code, got.message)
					} else {
						assert.Equal(t, want, got)
					}
				})
			}
		}
	}
}

func TestEveryClientIsServedUnderTheLimit(t *testing.T) {
	l, _ := newLimiter()
	everyClientSees(t, l, l.Bucket("calls", ratelimit.PerMinute(100)).By(l.ClientIP), outcome{})
}

func TestEveryClientSeesARefusalAndItsWait(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithHeaders(ratelimit.HeadersX), ratelimit.WithRefusal(ratelimit.FlatRefusal))
	calls := l.Bucket("calls", ratelimit.PerMinute(7).WithBurst(1))
	require.True(t, calls.Allow("127.0.0.1"))
	everyClientSees(t, l, calls.By(l.ClientIP), outcome{
		codes.ResourceExhausted, "Too many requests. Retry after 9 seconds.", 8_571_428_572,
		map[string]string{
			"grpc-retry-pushback-ms": "8572", "retry-after": "9",
			"x-ratelimit-limit": "1", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "1792310409",
		},
	})
}

func TestEveryClientSeesThatWaitingCannotHelp(t *testing.T) {
	l, _ := newLimiter(ratelimit.WithHeaders(ratelimit.HeadersNone))
	everyClientSees(t, l, l.Bucket(`100%25 "<b>"`, ratelimit.PerMinute(0)).By(everyone), outcome{
		codes.ResourceExhausted, `The 100%25 "<b>" limit allows no requests.`, 0, map[string]string{"grpc-retry-pushback-ms": "-1"},
	})
}

var quiet = ratelimit.WithLogger(slog.New(slog.DiscardHandler))

type downStore struct{}

func (downStore) Update(context.Context, []string, func(time.Time, [][]byte) []ratelimit.Write) error {
	return errors.New("the store is down")
}

func (downStore) Settings() ratelimit.StoreSettings { return ratelimit.StoreSettings{} }

func TestEveryClientSeesUnavailableWhenTheStoreIsDown(t *testing.T) {
	l := ratelimit.New(ratelimit.WithStore(downStore{}), ratelimit.WithFailClosed(), quiet)
	everyClientSees(t, l, l.Bucket("calls", ratelimit.PerMinute(100)).By(everyone), outcome{
		codes.Unavailable, "The rate limit could not be checked. Retry after 1 second.", time.Second,
		map[string]string{"grpc-retry-pushback-ms": "1000", "retry-after": "1"},
	})
}

func TestEveryClientSeesInternalForADrawThatIsNotValid(t *testing.T) {
	l, _ := newLimiter(quiet)
	calls := l.Bucket("calls", ratelimit.PerMinute(100))
	everyClientSees(t, l, func(*http.Request) ratelimit.Draw { return calls.For().Cost(-1) },
		outcome{codes.Internal, "Internal server error.", 0, map[string]string{}})
}

// arrivals records when each attempt reaches a rule.
type arrivals struct {
	mu    sync.Mutex
	times []time.Time
}

func (a *arrivals) add() (count int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.times = append(a.times, time.Now())
	return len(a.times)
}

func (a *arrivals) all() []time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.times)
}

// withEachRetryingCall runs test for each server and each kind of call, with the manual's retry policy.
func withEachRetryingCall(t *testing.T, test func(*testing.T, func(*ratelimit.Limiter, ratelimit.Rule) outcome)) {
	for name, serve := range servers {
		for _, kind := range []string{"unary", "stream"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				test(t, func(l *ratelimit.Limiter, rule ratelimit.Rule) outcome {
					conn := dial(t, serve(t, l, rule), grpc.WithDefaultServiceConfig(retryPolicy))
					if kind == "unary" {
						return check(t.Context(), conn)
					}
					return watch(t.Context(), conn)
				})
			})
		}
	}
}

func TestARetryPolicyWaitsAsToldAndThenPasses(t *testing.T) {
	const wait = 300 * time.Millisecond // the policy by itself would wait at most 240 ms
	withEachRetryingCall(t, func(t *testing.T, call func(*ratelimit.Limiter, ratelimit.Rule) outcome) {
		l, mock := newLimiter()
		calls := l.Bucket("calls", ratelimit.Per(1, wait))
		require.True(t, calls.Allow())
		var attempts arrivals
		got := call(l, func(*http.Request) ratelimit.Draw {
			if attempts.add() > 1 {
				mock.Add(time.Since(attempts.all()[0]))
			}
			return calls.For()
		})
		assert.Equal(t, codes.OK, got.code, got.message)
		times := attempts.all()
		require.Len(t, times, 2)
		assert.GreaterOrEqual(t, times[1].Sub(times[0]), wait)
	})
}

func TestARetryPolicyGivesUpWhenWaitingCannotHelp(t *testing.T) {
	withEachRetryingCall(t, func(t *testing.T, call func(*ratelimit.Limiter, ratelimit.Rule) outcome) {
		l, _ := newLimiter()
		calls := l.Bucket("calls", ratelimit.PerSecond(1))
		var attempts arrivals
		got := call(l, func(*http.Request) ratelimit.Draw {
			attempts.add()
			return calls.For().Cost(2)
		})
		assert.Equal(t, codes.ResourceExhausted, got.code)
		assert.Len(t, attempts.all(), 1)
	})
}

func TestTheMiddlewareGoesInFrontOfAGRPCServer(t *testing.T) {
	l, _ := newLimiter()
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, service{handle: succeed})
	conn := dial(t, serveHTTP(t, l.Middleware(l.Bucket("calls", ratelimit.PerMinute(1)).By(l.ClientIP))(server)))
	assert.Equal(t, codes.OK, watch(t.Context(), conn).code)
	assert.Equal(t, time.Minute, check(t.Context(), conn).wait)
}

func TestARefusalReplacesA401ThatIsFlushed(t *testing.T) {
	l, _ := newLimiter()
	h := l.CountUnauthorized(l.Bucket("anonymous", ratelimit.PerMinute(1)).By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no key", http.StatusUnauthorized)
		_ = http.NewResponseController(w).Flush()
	}))
	conn := dial(t, serveHTTP(t, h))
	assert.Equal(t, codes.Unauthenticated, check(t.Context(), conn).code)
	got := check(t.Context(), conn)
	assert.Equal(t, codes.ResourceExhausted, got.code, got.message)
	assert.Equal(t, time.Minute, got.wait)
}
