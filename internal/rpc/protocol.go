// Package rpc writes an error as a gRPC, gRPC-Web or Connect client reads it. Such a
// client takes a plain 429 for a server that is unavailable, and never sees the wait.
package rpc

import (
	"net/http"
	"strings"
)

// A Protocol is the way in which a request expects to be told of an error.
type Protocol uint8

// The protocols.
const (
	None          Protocol = iota // the request is no RPC
	GRPC                          // also gRPC-Web, binary or text, which has the same form for an error with no messages
	ConnectUnary                  // a POST or a GET
	ConnectStream                 // of any of the three kinds
)

// ProtocolOf returns the protocol of r. It does not allocate.
//
// A unary Connect request is known by its version, since it is otherwise like any other request.
//
// The other protocols put an error in a response with the status 200, and their requests have a body.
// A request that has their type but no body is None. A proxy sends such a request to ask whether it
// may pass the real one on, and would take a 200 for yes.
func ProtocolOf(r *http.Request) Protocol {
	if r.Method == http.MethodGet && r.URL != nil && isConnectQuery(r.URL.RawQuery) {
		return ConnectUnary
	}
	if r.Method != http.MethodPost {
		return None
	}
	p := None
	switch t := contentType(r); {
	case isType(t, "application/grpc"), isType(t, "application/grpc-web"), isType(t, "application/grpc-web-text"):
		p = GRPC
	case isType(t, "application/connect"):
		p = ConnectStream
	case t != "" && len(r.Header["Connect-Protocol-Version"]) > 0:
		return ConnectUnary
	}
	if r.ContentLength == 0 {
		return None
	}
	return p
}

// isConnectQuery reports whether a query is that of a Connect GET. It takes the encoding
// too, since an ordinary link may have a parameter named connect.
func isConnectQuery(query string) bool {
	var version, encoding bool
	for parameter := range strings.SplitSeq(query, "&") {
		version = version || parameter == "connect=v1"
		encoding = encoding || strings.HasPrefix(parameter, "encoding=")
	}
	return version && encoding
}

func contentType(r *http.Request) string {
	if values := r.Header["Content-Type"]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// isType reports whether t is the media type base, with or without a codec and parameters. The answer
// repeats t, so it may not be a list, from which a browser would pick another type.
func isType(t, base string) bool {
	if len(t) < len(base) || !strings.EqualFold(t[:len(base)], base) {
		return false
	}
	rest := t[len(base):]
	return rest == "" || (rest[0] == '+' || rest[0] == ';') && !strings.Contains(rest, ",")
}
