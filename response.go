package ratelimit

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// A response is the ResponseWriter that a handler gets from our middleware. It
// checks the headers as they are sent, and lets the limiters further in find its report.
type response struct {
	http.ResponseWriter
	report *report // own, or that of a response further out
	own    report

	// onStatus, if set, is called once, before the final status is sent. If it
	// returns false it has answered, and what the handler writes is dropped.
	onStatus func(status int) bool

	committed, dropping, hijacked bool
	exposed                       atomic.Bool // the handler could reach the header map, so it needs checking
}

// A hijacker is a response whose ResponseWriter can be hijacked.
type hijacker struct{ *response }

// wrap returns a response around w, and that response as the handler should see it.
func (l *Limiter) wrap(w http.ResponseWriter) (*response, http.ResponseWriter) {
	res := &response{ResponseWriter: w, report: l.reportOf(w)}
	if res.report == nil {
		res.own.limiter, res.report = l, &res.own
	}
	for inner := w; inner != nil; inner = unwrap(inner) {
		if _, ok := inner.(http.Hijacker); ok {
			return res, hijacker{res}
		}
	}
	return res, res
}

// reportOf returns the report in l's style that a response around w keeps, or nil.
func (l *Limiter) reportOf(w http.ResponseWriter) *report {
	for res := responseOf(w); res != nil; res = responseOf(res.ResponseWriter) {
		if res.report.limiter.style == l.style {
			return res.report
		}
	}
	return nil
}

// responseOf returns the nearest response that w is or wraps, or nil.
func responseOf(w http.ResponseWriter) *response {
	for ; w != nil; w = unwrap(w) {
		switch res := w.(type) {
		case *response:
			return res
		case hijacker:
			return res.response
		}
	}
	return nil
}

func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if u, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return u.Unwrap()
	}
	return nil
}

// commit prepares the final response, once, and reports whether the handler's
// output is to be sent.
func (w *response) commit(status int) bool {
	if onStatus := w.onStatus; onStatus != nil {
		w.onStatus = nil
		w.dropping = !onStatus(status)
	}
	if !w.committed {
		w.committed = true
		if w.exposed.Load() {
			w.own.settle(w.ResponseWriter.Header(), status)
		}
	}
	return !w.dropping
}

// expose returns the writer inside w, for the handler.
func (w *response) expose() http.ResponseWriter {
	if !w.exposed.Load() {
		w.exposed.Store(true)
	}
	return w.ResponseWriter
}

func (w *response) Unwrap() http.ResponseWriter { return w.expose() }

func (w *response) Header() http.Header {
	h := w.expose().Header()
	if w.hijacked { // httputil.ReverseProxy adds the headers of a 101 after hijacking
		w.own.settle(h, http.StatusSwitchingProtocols)
	}
	return h
}

func (w *response) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols && !w.committed {
		w.own.settle(w.ResponseWriter.Header(), status)
	} else if !w.commit(status) {
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Write(p []byte) (int, error) {
	if !w.commit(http.StatusOK) {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

func (w *response) WriteString(s string) (int, error) {
	if !w.commit(http.StatusOK) {
		return len(s), nil
	}
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps sendfile working. Like net/http's, it commits nothing until src
// has given a byte, so that a handler whose copy fails at once can still answer 500.
func (w *response) ReadFrom(src io.Reader) (n int64, err error) {
	if !w.committed {
		if n, err = io.CopyN(struct{ io.Writer }{w}, src, sniffLen); err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return n, err
		}
	}
	var rest int64
	switch rf, ok := w.ResponseWriter.(io.ReaderFrom); {
	case w.dropping:
		rest, err = io.Copy(io.Discard, src)
	case ok: // io.Copy would prefer src's WriteTo
		rest, err = rf.ReadFrom(src)
	default:
		rest, err = io.Copy(w.ResponseWriter, src)
	}
	return n + rest, err
}

// sniffLen is how much of a body net/http reads to detect its type.
const sniffLen = 512

func (w *response) Flush() { _ = w.FlushError() }

func (w *response) FlushError() error {
	w.commit(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.commit(http.StatusSwitchingProtocols) {
		return nil, nil, http.ErrNotSupported
	}
	w.hijacked = true
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
