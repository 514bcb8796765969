package ratelimit

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/field"
	"github.com/ratelimit/ratelimit/internal/response"
	"github.com/ratelimit/ratelimit/internal/rpc"
)

// WithRefusal replaces the answer to a refused request, which by default is
// {"message":"Too many requests. Retry after 1 second."}. When refuse is called, the
// headers are set, Cache-Control: no-store among them, and the unread part of the request's body has been discarded. The
// status is 429 unless refuse writes another.
//
// It is not called for a gRPC, gRPC-Web or Connect request, whose client can read only its own protocol.
func WithRefusal(refuse func(http.ResponseWriter, *http.Request, Decision)) Option {
	need(refuse != nil, "WithRefusal(nil): leave the option out for the default answer")
	return func(s *settings) {
		s.refusal = func(w http.ResponseWriter, r *http.Request, d Decision) {
			response.WithStatus(w, http.StatusTooManyRequests, func(w http.ResponseWriter) { refuse(w, r, d) })
		}
	}
}

// FlatRefusal is a refusal for [WithRefusal]: a 429 with an "error" that names the
// bucket and the "error_code" rate_limited. A draw that was shed, never fits or is locked out
// adds that as "reason".
func FlatRefusal(w http.ResponseWriter, _ *http.Request, d Decision) {
	body := struct {
		Error  string `json:"error"`
		Code   string `json:"error_code"`
		Reason string `json:"reason,omitempty"`
	}{Error: explain(d), Code: "rate_limited"}
	if d.Reason != Exhausted {
		body.Reason = d.Reason.String()
	}
	text, _ := json.Marshal(body) // strings always marshal
	response.Send(w, http.StatusTooManyRequests, jsonType, text)
}

// refuse answers a request that d has refused. The limit headers are set already.
func (l *Limiter) refuse(w http.ResponseWriter, r *http.Request, d *Decision) {
	response.ReleaseBody(w, r)
	switch p := rpc.ProtocolOf(r); {
	case p == rpc.None:
		l.refusal(w, r, *d)
	case d.Reason == NeverFits:
		writeStatus(w, r, p, rpc.Status{Code: rpc.ResourceExhausted, Message: explain(*d), Wait: rpc.Never})
	default:
		message := string(appendWait([]byte(tooMany), d.RetryAfter))
		writeStatus(w, r, p, rpc.Status{Code: rpc.ResourceExhausted, Message: message, Wait: d.RetryAfter})
	}
}

const tooMany = "Too many requests. "

// defaultRefusal returns the answer that goes with a header style.
func defaultRefusal(style *response.Style) func(http.ResponseWriter, *http.Request, Decision) {
	if style == response.IETF {
		return problemRefusal
	}
	return messageRefusal
}

func messageRefusal(w http.ResponseWriter, _ *http.Request, d Decision) {
	if d.Reason == NeverFits {
		writeMessage(w, http.StatusTooManyRequests, explain(d))
		return
	}
	room := spareBodies.Get().(*[bodySize]byte)
	body := appendWait(append(room[:0], `{"message":"`+tooMany...), d.RetryAfter)
	response.SendRefusal(w, http.StatusTooManyRequests, jsonType, append(body, `"}`...))
	spareBodies.Put(room)
}

// bodySize is room for the body of messageRefusal, whatever the wait.
const bodySize = 64

var spareBodies = sync.Pool{New: func() any { return new([bodySize]byte) }}

// problemRefusal answers with the IETF draft's problem type; see RFC 9457.
func problemRefusal(w http.ResponseWriter, _ *http.Request, d Decision) {
	policy := d.Bucket
	for it := range field.Items(w.Header()[field.State]) {
		if name, err := strconv.Unquote(`"` + it.Name + `"`); err == nil && strings.HasPrefix(name, d.Bucket) {
			policy = name // the header may have numbered it
		}
	}
	text, _ := json.Marshal(struct { // strings always marshal
		Type     string   `json:"type"`
		Title    string   `json:"title"`
		Status   int      `json:"status"`
		Detail   string   `json:"detail"`
		Policies []string `json:"violated-policies"`
	}{
		"https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota Exceeded",
		http.StatusTooManyRequests, explain(d), []string{policy},
	})
	response.SendRefusal(w, http.StatusTooManyRequests, "application/problem+json", text)
}

// explain returns the cause of a refusal in words that name the bucket.
func explain(d Decision) string {
	switch burst := d.Limit().burst; {
	case d.Reason != NeverFits:
		return string(appendWait([]byte("The "+d.Bucket+" limit is reached. "), d.RetryAfter))
	case burst == 0:
		return "The " + d.Bucket + " limit allows no requests."
	default:
		return fmt.Sprintf("This request can never fit the %s limit, which holds at most %d.", d.Bucket, burst)
	}
}

func appendWait(b []byte, wait time.Duration) []byte {
	b = strconv.AppendInt(append(b, "Retry after "...), field.Seconds(wait), 10)
	if field.Seconds(wait) == 1 {
		return append(b, " second."...)
	}
	return append(b, " seconds."...)
}

// A RequestError is a fault in a request, with the answer that it should get.
type RequestError struct {
	Status  int    // the HTTP status, from 400 to 599
	Field   string // the field of the body that is at fault, if there is one
	Message string // a sentence for the client
}

// Error returns the message.
func (e *RequestError) Error() string { return e.Message }

// WriteError answers r with a status and a body of the form {"message":"..."}. If err is or wraps
// a [RequestError], that gives both. [ErrUnavailable] is a 503 with Retry-After: 1. Any other
// error is a 500, and its text is not shown.
//
// A gRPC, gRPC-Web or Connect request gets a 429, 500 or 503 in its own protocol, as
// RESOURCE_EXHAUSTED, INTERNAL or UNAVAILABLE. If w has a Retry-After header, that is the wait.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	e, _ := errors.AsType[*RequestError](err)
	switch {
	case e != nil && 400 <= e.Status && e.Status <= 599:
	case errors.Is(err, ErrUnavailable):
		field.SetRetryAfter(w.Header(), time.Second)
		e = &RequestError{Status: http.StatusServiceUnavailable, Message: "The rate limit could not be checked. Retry after 1 second."}
	default:
		e = &RequestError{Status: http.StatusInternalServerError, Message: "Internal server error."}
	}
	response.ReleaseBody(w, r)
	if code, ok := rpc.CodeFor(e.Status); ok {
		if p := rpc.ProtocolOf(r); p != rpc.None {
			writeStatus(w, r, p, rpc.Status{Code: code, Message: e.Message, Wait: field.ReadRetryAfter(w.Header(), time.Now())})
			return
		}
	}
	writeMessage(w, e.Status, e.Message)
}

// writeStatus answers r, which is an RPC in the protocol p.
func writeStatus(w http.ResponseWriter, r *http.Request, p rpc.Protocol, s rpc.Status) {
	a := p.Answer(w.Header(), r, s)
	response.Send(w, a.HTTPStatus, a.ContentType, a.Body)
}

const jsonType = "application/json"

func writeMessage(w http.ResponseWriter, status int, message string) {
	text, _ := json.Marshal(struct { // strings always marshal
		Message string `json:"message"`
	}{message})
	response.Send(w, status, jsonType, text)
}
