package grpclimit

import (
	"context"
	"encoding/base64"
	"net/http"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// A reply is the ResponseWriter that the middleware writes to during a gRPC call. The middleware puts its
// whole answer in headers, and the reply turns those headers into a gRPC status and trailers.
type reply struct {
	locked chan struct{} // a lock for the other fields, held while a limiter may write to the reply
	header http.Header

	// These are the code and the retry headers of the latest error. A handler may ignore that error and
	// carry on, so the retry headers are sent only if the call ends with the same code.
	code  codes.Code
	retry http.Header
}

func (r *reply) Header() http.Header       { return r.header }
func (*reply) WriteHeader(int)             {}
func (*reply) Write(p []byte) (int, error) { return len(p), nil }

func (r *reply) lock()   { r.locked <- struct{}{} }
func (r *reply) unlock() { <-r.locked }

// lockUnlessDone takes the lock and returns true, or returns false if ctx ends while it waits. The wait can
// be long, because another goroutine keeps the lock while its draw is held. A free lock is always taken.
func (r *reply) lockUnlessDone(ctx context.Context) bool {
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

// takeError returns the error that a limiter has just written. It removes the error's headers, so that
// only those that report usage remain. The caller holds the lock.
func (r *reply) takeError(ctx context.Context) error {
	s := decodeStatus(r.header.Get("Grpc-Status-Details-Bin"))
	r.code, r.retry = s.Code(), http.Header{}
	for _, name := range [...]string{"Grpc-Retry-Pushback-Ms", "Retry-After"} {
		r.retry[name] = r.header[name]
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
	if r.retry != nil && status.Code(err) == r.code {
		addHeaders(trailer, r.retry)
	}
	_ = grpc.SetTrailer(ctx, trailer) // it fails only if there is no client to tell
}
