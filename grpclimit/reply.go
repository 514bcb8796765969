package grpclimit

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ratelimit/ratelimit"
)

// A reply is the ResponseWriter that limiters answer a call through. Their answer to
// gRPC is all in its headers, which a reply turns into a status and trailers.
type reply struct {
	locked chan struct{} // a lock that guards the rest, and is held whenever a limiter has the reply
	header http.Header

	// These are of the latest error. A handler may go on after one, so the wait
	// is sent only if the call ends with that code.
	code codes.Code
	wait http.Header
}

func (r *reply) Header() http.Header       { return r.header }
func (*reply) WriteHeader(int)             {}
func (*reply) Write(p []byte) (int, error) { return len(p), nil }

func (r *reply) lock()   { r.locked <- struct{}{} }
func (r *reply) unlock() { <-r.locked }

// lockWithin reports whether it got the lock. Another goroutine's draw may be held for
// long, so it waits only until ctx ends.
func (r *reply) lockWithin(ctx context.Context) bool {
	select {
	case r.locked <- struct{}{}:
		return true
	default:
	}
	select {
	case r.locked <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// takeError returns the error that a limiter has just answered with, and leaves only
// the limit figures in the headers. The caller holds the lock.
func (r *reply) takeError(ctx context.Context) error {
	s := decodeStatus(r.header.Get("Grpc-Status-Details-Bin"))
	r.code, r.wait = s.Code(), http.Header{}
	for _, name := range [...]string{"Grpc-Retry-Pushback-Ms", "Retry-After"} {
		r.wait[name] = r.header[name]
		delete(r.header, name)
	}
	for _, name := range [...]string{"Grpc-Status", "Grpc-Message", "Grpc-Status-Details-Bin", "Content-Type", "Cache-Control"} {
		delete(r.header, name)
	}
	if s.Code() == codes.Unavailable && ctx.Err() != nil {
		s = status.FromContextError(ctx.Err())
	}
	return s.Err()
}

// decodeStatus reads the value of grpc-status-details-bin. Its result is never OK, so that
// a call that was not admitted always fails.
func decodeStatus(text string) *status.Status {
	var s statuspb.Status
	encoded, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || proto.Unmarshal(encoded, &s) != nil || s.GetCode() == int32(codes.OK) {
		return status.New(codes.Internal, "The rate limiter's answer could not be read.")
	}
	return status.FromProto(&s)
}

// setTrailer sets the trailers of a call that ends with err. The caller holds the lock.
func (r *reply) setTrailer(ctx context.Context, err error) {
	trailer := make(metadata.MD, len(r.header))
	addHeaders(trailer, r.header)
	if r.wait != nil && status.Code(err) == r.code {
		addHeaders(trailer, r.wait)
	}
	_ = grpc.SetTrailer(ctx, trailer) // it fails only if there is no client to tell
}

// addHeaders adds h to md. It leaves out what gRPC does not allow in metadata, which a
// user's own header style may have set, because a client would fail the call for it.
func addHeaders(md metadata.MD, h http.Header) {
	copies := make([]string, 0, len(h)) // a limiter changes its values in place
	for name, values := range h {
		if name = metadataName(name); name != "" && len(values) > 0 && !slices.ContainsFunc(values, isUnprintable) {
			copies = append(copies, values...)
			md[name] = slices.Clip(copies[len(copies)-len(values):])
		}
	}
}

// defaultNames has the name in metadata of each header of the default style.
var defaultNames = sync.OnceValue(func() map[string]string {
	names := map[string]string{}
	for _, name := range ratelimit.New().HeaderNames() {
		names[name] = strings.ToLower(name)
	}
	return names
})

// metadataName returns the name of a header in metadata, or "" if gRPC does not allow it.
func metadataName(header string) string {
	if name, known := defaultNames()[header]; known {
		return name
	}
	if name := strings.ToLower(header); !strings.ContainsFunc(name, isOutsideNames) {
		return name
	}
	return ""
}

func isOutsideNames(c rune) bool {
	return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.'
}

func isUnprintable(value string) bool {
	return strings.ContainsFunc(value, func(c rune) bool { return c < ' ' || c > '~' })
}
