package rpc

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A Status is an error for the client of an RPC.
type Status struct {
	Code    Code
	Message string
	Wait    time.Duration // before a retry; 0 leaves that to the client, and Never forbids it
}

// Never is the Wait of a call that waiting cannot help.
const Never time.Duration = -1

// Pushback is the header that tells a gRPC client's retry policy how many milliseconds to wait.
const Pushback = "Grpc-Retry-Pushback-Ms"

// A Code is a status code, with its forms in the three protocols.
type Code struct {
	number     uint64
	name       string
	httpStatus int
}

// The codes that the library answers with.
var (
	ResourceExhausted = Code{8, "resource_exhausted", http.StatusTooManyRequests}
	Internal          = Code{13, "internal", http.StatusInternalServerError}
	Unavailable       = Code{14, "unavailable", http.StatusServiceUnavailable}
)

// CodeFor returns the code that stands for an HTTP status, and reports whether there is one.
//
// A 401 or 403 has none. Clients read those rightly as they are, and middleware that
// counts them must see them whatever protocol a request claims to have.
func CodeFor(httpStatus int) (Code, bool) {
	for _, c := range [...]Code{ResourceExhausted, Internal, Unavailable} {
		if c.httpStatus == httpStatus {
			return c, true
		}
	}
	return Code{}, false
}

// An Answer is a response, apart from its other headers.
type Answer struct {
	HTTPStatus  int
	ContentType string
	Body        []byte
}

// Answer returns the answer that gives s to the client of r, and sets its headers in h. p is
// the protocol of r, and is not [None].
//
// A gRPC answer is "trailers-only": its headers end the stream, and serve as its trailers.
// Clients retry no other kind, so it must not be flushed.
func (p Protocol) Answer(h http.Header, r *http.Request, s Status) Answer {
	s.Message = strings.ToValidUTF8(s.Message, "\uFFFD") // or else the protobuf would not parse
	if s.Wait != 0 {
		h[Pushback] = []string{strconv.FormatInt(milliseconds(s.Wait), 10)}
	}
	switch p {
	case ConnectUnary:
		return Answer{s.Code.httpStatus, "application/json", s.connectJSON()}
	case ConnectStream:
		const endOfStream = 0b10
		end := fmt.Appendf(nil, `{"error":%s}`, s.connectJSON())
		envelope := binary.BigEndian.AppendUint32([]byte{endOfStream}, uint32(len(end)))
		return Answer{http.StatusOK, contentType(r), append(envelope, end...)}
	}
	delete(h, "Trailer") // announcing trailers would keep the stream open for them
	h["Grpc-Status"] = []string{strconv.FormatUint(s.Code.number, 10)}
	h["Grpc-Message"] = []string{percentEncode(s.Message)}
	h["Grpc-Status-Details-Bin"] = []string{base64.RawStdEncoding.EncodeToString(s.protobuf())}
	return Answer{http.StatusOK, contentType(r), nil}
}

// IsTrailersOnly reports whether h is that of a gRPC answer with no messages.
func IsTrailersOnly(h http.Header) bool { return h["Grpc-Status"] != nil }

// milliseconds rounds wait up, so that a client is never early. It returns -1 for [Never].
func milliseconds(wait time.Duration) int64 {
	if wait < 0 {
		return -1
	}
	return int64((wait-1)/time.Millisecond) + 1
}

// percentEncode returns message as the value of grpc-message.
func percentEncode(message string) string {
	text := make([]byte, 0, len(message))
	for _, c := range []byte(message) {
		if c < ' ' || c > '~' || c == '%' {
			text = fmt.Appendf(text, "%%%02X", c)
		} else {
			text = append(text, c)
		}
	}
	return string(text)
}

// connectJSON returns s as an error of the Connect protocol.
func (s Status) connectJSON() []byte {
	type detail struct {
		Type  string `json:"type"`
		Value string `json:"value"`
	}
	var details []detail
	if s.Wait > 0 {
		details = []detail{{retryInfoType, base64.RawStdEncoding.EncodeToString(retryInfo(s.Wait))}}
	}
	text, _ := json.Marshal(struct { // strings always marshal
		Code    string   `json:"code"`
		Message string   `json:"message"`
		Details []detail `json:"details,omitempty"`
	}{s.Code.name, s.Message, details})
	return text
}
