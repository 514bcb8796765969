package ratelimit_test

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// The tests of grpclimit have real gRPC and Connect clients read these answers.

func rpcRequest(contentType string) *http.Request {
	return request("POST /a.B/C", "\x00\x00\x00\x00\x00", "Content-Type: "+contentType) // one empty message
}

// rpcStatus returns the code and the pushback of a gRPC answer.
func (a answer) rpcStatus() string {
	return a.header.Get("Grpc-Status") + " " + a.header.Get("Grpc-Retry-Pushback-Ms")
}

func TestGRPCAndGRPCWebAreRefusedInHeadersAlone(t *testing.T) {
	g := newRig(t, ratelimit.WithHeaders(ratelimit.HeadersNone), ratelimit.WithRefusal(ratelimit.FlatRefusal))
	h := g.limiting("calls", ratelimit.PerMinute(1))(ok)
	get(h)
	for _, contentType := range []string{"application/grpc", "application/grpc-web+proto", "application/grpc-web-text"} {
		got := serve(h, rpcRequest(contentType))
		got.header.Del("Grpc-Status-Details-Bin")
		assert.Equal(t, answer{http.StatusOK, http.Header{
			"Content-Type": {contentType}, "Cache-Control": {"no-store"}, "Retry-After": {"60"},
			"Grpc-Status": {"8"}, "Grpc-Message": {"Too many requests. Retry after 60 seconds."}, "Grpc-Retry-Pushback-Ms": {"60000"},
		}, ""}, got)
	}
}

// A forward-auth proxy asks with the client's headers and no body, and passes the request on after any 2xx.
func TestARequestWithNoBodyIsNeverTurnedAwayWithA200(t *testing.T) {
	g := newRig(t)
	closed := g.Bucket("closed", ratelimit.PerMinute(0))
	broken := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{}, errors.New("down") })
	for _, c := range []struct {
		h    http.Handler
		want int
	}{
		{g.Middleware(closed.By(everyone))(ok), http.StatusTooManyRequests},
		{g.CountUnauthorized(closed.By(everyone))(answering(http.StatusUnauthorized)), http.StatusTooManyRequests},
		{g.Enforce(broken).Handler(ok), http.StatusServiceUnavailable},
	} {
		srv := listening(t, c.h)
		for _, contentType := range []string{"application/grpc", "application/grpc-web-text", "application/connect+json", "application/proto"} {
			r := request("POST /a.B/C", "", "Content-Type: "+contentType, "Connect-Protocol-Version: 1")
			r.Body = http.NoBody
			assert.Equal(t, c.want, fetch(t, srv, r).status, contentType)
		}
	}
}

func TestEveryWayToRefuseAnswersGRPC(t *testing.T) {
	g := newRig(t)
	closed := g.Bucket("closed", ratelimit.PerMinute(0))
	policy := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{Key: "k"}, nil })
	policy.Send = ratelimit.PerMinute(0)
	for name, h := range map[string]http.Handler{
		"Admit":             http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.Admit(w, r, closed.For()) }),
		"CountAttempts":     g.CountAttempts(closed.By(everyone))(ok),
		"CountUnauthorized": g.CountUnauthorized(closed.By(everyone))(answering(http.StatusForbidden)),
		"Enforcer":          g.Enforce(policy).Handler(ok),
	} {
		got := serve(h, rpcRequest("application/grpc"))
		assert.Equal(t, "8 -1", got.rpcStatus(), name)
		assert.Empty(t, got.body, name)
	}
}

func TestThePolicyCountsAWrongKeyWhateverItsProtocol(t *testing.T) {
	fault := ratelimit.ErrUnauthorized
	policy := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{}, fault })
	policy.Anonymous = ratelimit.PerMinute(1)
	h := newRig(t).Enforce(policy).Handler(ok)
	assert.Equal(t, http.StatusUnauthorized, serve(h, rpcRequest("application/grpc")).status)
	assert.Equal(t, "8 60000", serve(h, rpcRequest("application/grpc")).rpcStatus())

	fault = errors.New("the database is down")
	assert.Equal(t, "14 ", serve(h, rpcRequest("application/grpc")).rpcStatus())
}

func TestAGRPCRefusalFromFurtherInKeepsItsFigures(t *testing.T) {
	g := newRig(t)
	inner := g.another()
	bytes := inner.Bucket("bytes", ratelimit.PerMinute(10))
	refusing := inner.Middleware(func(*http.Request) ratelimit.Draw { return bytes.For().Cost(11) })(ok)
	got := serve(g.limiting("calls", ratelimit.PerMinute(2))(http.TimeoutHandler(refusing, time.Minute, "")), rpcRequest("application/grpc"))
	assert.Equal(t, "8 -1", got.rpcStatus())
	got.shows(t, "10", "10", "0")
}

func TestARefusalDoesNotWaitForAStreamThatStaysOpenOnHTTP1(t *testing.T) {
	srv := listening(t, newRig(t).limiting("closed", ratelimit.PerMinute(0))(ok))
	for contentType, body := range map[string]string{
		"application/grpc-web": "",
		"application/connect+proto": "\x02\x00\x00\x00\x58" +
			`{"error":{"code":"resource_exhausted","message":"The closed limit allows no requests."}}`,
	} {
		r := rpcRequest(contentType)
		stream, sender := io.Pipe()
		r.Body, r.ContentLength = stream, -1
		go func() { _, _ = sender.Write(make([]byte, 5)) }()
		got := fetch(t, srv, r)
		assert.Equal(t, body, got.body)
		assert.Equal(t, "-1", got.header.Get("Grpc-Retry-Pushback-Ms"))
		_ = sender.Close()
	}
}
