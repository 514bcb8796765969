package response

import (
	"io"
	"net/http"
	"os"
	"slices"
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

// ReleaseBody keeps a response from waiting for a request body that nobody will read. On HTTP/1 the
// server would read the body first, for as long as the client withholds it. ReleaseBody keeps the
// connection if the body has arrived, and has it closed if not.
func ReleaseBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 || r.ProtoMajor != 1 || r.Body == nil || r.ProtoMinor > 0 && r.Header.Get("Expect") != "" {
		return // with Expect, reading would ask for the body, and the server does not wait
	}
	if w.Header().Get("Connection") == "close" {
		return
	}
	if r.ContentLength <= maxDrain {
		var err error
		inTime := ReadWithin(w, r, bodyGrace, func(body io.Reader) { _, err = io.CopyN(io.Discard, body, maxDrain+1) })
		if inTime && (err == io.EOF || err == http.ErrBodyReadAfterClose) { //nolint:errorlint // neither is wrapped
			return
		}
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(closeGrace)) // without it the server's own timeouts apply
	w.Header().Set("Connection", "close")
}

// ReadWithin calls read with r's body, whose reads fail once limit has passed. It reports whether
// read returned in time. If it did not, the caller must leave the body alone. An HTTP/1 connection
// is then closed after the response, because a read that has timed out cancels every later request
// on it.
func ReadWithin(w http.ResponseWriter, r *http.Request, limit time.Duration, read func(io.Reader)) (inTime bool) {
	late := make(chan struct{})
	conn, canInterrupt := find[interface{ SetReadDeadline(time.Time) error }](w)
	// The deadline is set only once the time is up, so that the server's own stays in force until then.
	timer := time.AfterFunc(limit, func() {
		defer close(late)
		if canInterrupt {
			_ = conn.SetReadDeadline(time.Unix(1, 0)) // it fails only on a closed connection, whose reads fail too
		}
	})
	if canInterrupt {
		read(r.Body)
	} else {
		read(&impatientReader{src: r.Body, late: late})
	}
	if inTime = timer.Stop(); !inTime {
		if <-late; r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
	}
	return inTime
}

// An impatientReader times out reads when the ResponseWriter hides its connection, as that of
// http.TimeoutHandler does. A read cannot be interrupted then, so each runs on another goroutine,
// into a small buffer. Only that goroutine and buffer are left behind when time runs out.
type impatientReader struct {
	src  io.Reader
	late <-chan struct{}
	buf  []byte
	left bool // a read was left behind
}

func (r *impatientReader) Read(p []byte) (int, error) {
	if r.left {
		return 0, os.ErrDeadlineExceeded
	}
	size := min(len(p), 16<<10)
	r.buf = slices.Grow(r.buf[:0], size)[:size]
	var n int
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = r.src.Read(r.buf)
		done <- err
	}()
	select {
	case err := <-done:
		return copy(p, r.buf[:n]), err
	case <-r.late:
		r.left = true
		return 0, os.ErrDeadlineExceeded
	}
}
