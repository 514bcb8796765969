package response

import (
	"io"
	"net/http"
	"time"
)

const (
	// maxDrain is the most of an unread body that net/http takes in to keep a connection.
	maxDrain = 256 << 10

	// bodyGrace lets a body that was sent just behind its headers arrive.
	bodyGrace = 10 * time.Millisecond

	// closeGrace lets a slow upload end, so that closing does not reset the answer.
	closeGrace = time.Second
)

// ReleaseBody keeps an answer from waiting for a body that nobody will read.
// On HTTP/1 the server would read it first, for as long as the client withholds
// it. The connection is kept if the body is there, and closed if it is not.
func ReleaseBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 || r.Body == nil || r.ProtoMinor > 0 && r.Header.Get("Expect") != "" {
		return // with Expect, reading would ask for the body, and the server does not wait
	}
	if w.Header().Get("Connection") == "close" {
		return
	}
	if body := r.Body; r.ContentLength <= maxDrain {
		drained, inTime := ReadWithin(w, r, bodyGrace, func() bool {
			_, err := io.CopyN(io.Discard, body, maxDrain+1)
			return err == io.EOF || err == http.ErrBodyReadAfterClose //nolint:errorlint // neither is wrapped
		})
		if drained && inTime {
			return
		}
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(closeGrace)) // without it the server's own timeouts apply
	w.Header().Set("Connection", "close")
}

// ReadWithin returns the result of read, which reads r's body, unless that takes longer
// than limit. The body must then be left alone, and an HTTP/1 connection is closed after
// the response: a read that has timed out cancels every later request on it.
func ReadWithin[T any](w http.ResponseWriter, r *http.Request, limit time.Duration, read func() T) (result T, inTime bool) {
	if conn, ok := find[readDeadliner](w); ok {
		result, inTime = interrupt(conn, limit, read)
	} else {
		result, inTime = abandon(limit, read)
	}
	if !inTime && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	return result, inTime
}

type readDeadliner interface{ SetReadDeadline(time.Time) error }

// interrupt sets a deadline only once the time is up, so that the server's own stays in force until then.
func interrupt[T any](conn readDeadliner, limit time.Duration, read func() T) (result T, inTime bool) {
	fired := make(chan struct{})
	timer := time.AfterFunc(limit, func() {
		defer close(fired)
		_ = conn.SetReadDeadline(time.Unix(1, 0)) // it fails only on a closed connection, whose reads fail too
	})
	result = read()
	if inTime = timer.Stop(); !inTime {
		<-fired
	}
	return result, inTime
}

// abandon is for a writer that hides its connection, as that of http.TimeoutHandler
// does. The server ends the read when it has sent the response.
func abandon[T any](limit time.Duration, read func() T) (result T, inTime bool) {
	done := make(chan T, 1)
	go func() { done <- read() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(limit):
		return result, false
	}
}
