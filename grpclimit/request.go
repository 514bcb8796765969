package grpclimit

import (
	"context"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// newRequest returns the call with the context ctx as an HTTP request.
func newRequest(ctx context.Context, method string) *http.Request {
	md, _ := metadata.FromIncomingContext(ctx) // a copy
	r := http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: method}, RequestURI: method,
		Proto: "HTTP/2.0", ProtoMajor: 2, Header: make(http.Header, len(md)), Body: http.NoBody,
		ContentLength: -1, // the call has messages, though a rule cannot read them
	}
	for name, values := range md {
		if name != ":authority" {
			r.Header[http.CanonicalHeaderKey(name)] = values
		} else if len(values) > 0 {
			r.Host = values[0]
		}
	}
	r.Header["Content-Type"] = []string{"application/grpc"} // whatever the metadata says, the limiter must answer in gRPC
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		r.RemoteAddr = remoteAddr(p.Addr)
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			r.TLS = new(info.State)
		}
	}
	return r.WithContext(ctx)
}

// remoteAddr returns the RemoteAddr of a peer. One on a Unix socket chooses its own name,
// which must not pass for an IP address, so it gets that of a peer with none.
func remoteAddr(addr net.Addr) string {
	if _, unix := addr.(*net.UnixAddr); unix {
		return "@"
	}
	return addr.String()
}
