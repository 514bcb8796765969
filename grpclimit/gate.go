package grpclimit

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// A gate is a limiter's HTTP middleware. An interceptor turns each call into an HTTP request, and passes
// that request through its gate.
type gate func(http.Handler) http.Handler

func newGate(l *ratelimit.Limiter, rules []ratelimit.Rule) gate {
	if l == nil {
		panic("grpclimit: the limiter is nil: make one with ratelimit.New")
	}
	return l.Middleware(rules...)
}

// serve runs handler if the call is admitted, and returns the error that the call ends with.
func (g gate) serve(ctx context.Context, method string, handler func(context.Context) error) (err error) {
	c, outermost := joinCall(ctx, method)
	c.reply.lock()
	defer c.reply.unlock()
	if outermost {
		defer func() { c.reply.setTrailer(ctx, err) }() // deferred, so that it also runs if the handler panics
	}
	admitted := false
	g(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c.reply.unlock() // Admit and the inner interceptors need the lock while the handler runs
		defer c.reply.lock()

		// The handler may return while one of its goroutines is still held in Admit, with the lock.
		// Cancelling the context makes that goroutine give the lock up.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		admitted, err = true, handler(context.WithValue(ctx, callKey{}, call{method, c.reply, w}))
	})).ServeHTTP(c.writer, newRequest(ctx, method))
	if !admitted {
		return c.reply.takeError(ctx)
	}
	return err
}

// A call is the state of one gRPC call. The outermost interceptor creates it, and inner interceptors and
// Admit find it in the context.
type call struct {
	method string
	reply  *reply
	writer http.ResponseWriter // reply, wrapped by the middleware of each interceptor so far
}

type callKey struct{}

// joinCall returns the call that an interceptor further out has begun, or else a new one.
func joinCall(ctx context.Context, method string) (c call, outermost bool) {
	if c, ok := ctx.Value(callKey{}).(call); ok {
		return c, false
	}
	r := &reply{locked: make(chan struct{}, 1), header: http.Header{}}
	return call{method, r, r}, true
}
