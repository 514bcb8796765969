package ratelimit

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// readBody returns the whole of r's body, or a RequestError if it cannot be
// classified: it is compressed, larger than limit or broken off.
func readBody(r *http.Request, limit int) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	for _, coding := range r.Header["Content-Encoding"] {
		if coding = strings.TrimSpace(coding); coding != "" && !strings.EqualFold(coding, "identity") {
			return nil, &RequestError{
				Status:  http.StatusUnsupportedMediaType,
				Message: "The body is compressed. Send it with no Content-Encoding.",
			}
		}
	}
	if r.ContentLength > int64(limit) {
		return nil, bodyTooLarge(int64(limit))
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, int64(limit)))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, bodyTooLarge(tooLarge.Limit)
	} else if err != nil {
		return nil, &RequestError{Status: http.StatusBadRequest, Message: "The body was broken off before its end."}
	}
	return body, nil
}

func bodyTooLarge(limit int64) error {
	return &RequestError{
		Status:  http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("The body is larger than %d bytes.", limit),
	}
}

const (
	// maxDrain is the most of an unread body that net/http takes in to keep a connection.
	maxDrain = 256 << 10

	// bodyGrace lets a body that was sent just behind its headers arrive.
	bodyGrace = 10 * time.Millisecond

	// closeGrace lets a slow upload end, so that closing does not reset the answer.
	closeGrace = time.Second
)

// releaseBody keeps an answer from waiting for a body that nobody will read.
// On HTTP/1 the server would read it first, for as long as the client withholds
// it. The connection is kept if the body is there, and closed if it is not.
func releaseBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 || r.Body == nil || r.ProtoMinor > 0 && r.Header.Get("Expect") != "" {
		return // with Expect, reading would ask for the body, and the server does not wait
	}
	if w.Header().Get("Connection") == "close" {
		return
	}
	rc := http.NewResponseController(w)
	if deadline := time.Now().Add(bodyGrace); r.ContentLength <= maxDrain && rc.SetReadDeadline(deadline) == nil {
		_, err := io.CopyN(io.Discard, r.Body, maxDrain+1)
		// A deadline that fired, even after the body's end, cancels the connection's context.
		if (err == io.EOF || err == http.ErrBodyReadAfterClose) && rc.SetReadDeadline(time.Time{}) == nil && time.Now().Before(deadline) { //nolint:errorlint // neither is wrapped
			return
		}
	}
	_ = rc.SetReadDeadline(time.Now().Add(closeGrace)) // without it the server's own timeouts apply
	w.Header().Set("Connection", "close")
}
