package response

import (
	"io"
	"net/http"
	"time"
)

// Send writes an answer of the library's own.
func Send(w http.ResponseWriter, status int, contentType string, body []byte) {
	h := w.Header()
	delete(h, "Content-Length")
	h["Content-Type"] = []string{contentType}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}

// WithStatus has write answer through w, with the given status unless it writes another.
func WithStatus(w http.ResponseWriter, status int, write func(http.ResponseWriter)) {
	page := &defaultStatus{ResponseWriter: w, status: status}
	write(page)
	page.start()
}

// A defaultStatus sends its status where another ResponseWriter would send 200.
type defaultStatus struct {
	http.ResponseWriter
	status  int
	started bool
}

func (w *defaultStatus) start() {
	if !w.started {
		w.WriteHeader(w.status)
	}
}

func (w *defaultStatus) WriteHeader(status int) {
	w.started = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *defaultStatus) Write(p []byte) (int, error) {
	w.start()
	return w.ResponseWriter.Write(p)
}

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
