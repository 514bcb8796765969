// Package response gives a response one set of RateLimit headers, however many limiters and
// upstream servers have a say in it.
//
// Start reading at [Wrap] and [Report.Add]. A [Report] gathers what was decided for a request and
// sets the headers at once, so that the handler sees them. A [Writer] checks them again as they are
// sent, because a reverse proxy or http.TimeoutHandler may have changed them in between.
//
// A style ([Style]) is a choice of headers. The reported bucket is the one whose figures they give.
// The policy is the RateLimit-Policy header, which lists every limit that applied. A limiter is
// further out than another if its middleware wraps the other's.
package response

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/rpc"
)

// A Writer is the ResponseWriter that a handler gets from our middleware. It checks
// the headers as they are sent, and lets the limiters further in find its report.
type Writer struct {
	http.ResponseWriter
	Report *Report // points to own, or to the report of a Writer further out
	own    Report

	// OnStatus, if set, is called once, before the final status is sent. If it
	// returns false it has answered the request, and the handler's output is dropped.
	OnStatus func(status int) bool

	after atomic.Pointer[cleanUp] // the last clean-up that was added; handlerDone once they have run

	committed, dropping, hijacked bool
	exposed                       atomic.Bool // the handler could reach the header map, so it needs checking
}

// A hijacker is a Writer whose connection can be hijacked.
type hijacker struct{ *Writer }

// Wrap returns a Writer around w, and the same Writer as the handler should see it.
func Wrap(w http.ResponseWriter, by *Reporter) (*Writer, http.ResponseWriter) {
	res := &Writer{ResponseWriter: w, Report: by.reportAround(w)}
	if res.Report == nil {
		res.own.by, res.Report = by, &res.own
	}
	for ; w != nil; w = unwrap(w) { // unlike find, this lets the compiler cache the assertion
		if _, ok := w.(http.Hijacker); ok {
			return res, hijacker{res}
		}
	}
	return res, res
}

// A cleanUp is something to do once a handler has returned.
type cleanUp struct {
	do      func()
	earlier *cleanUp
}

var handlerDone = new(cleanUp)

// Serving returns the nearest Writer that w is or wraps, if its handler is still running, or else nil.
func Serving(w http.ResponseWriter) *Writer {
	if res := writerOf(w); res != nil && res.after.Load() != handlerDone {
		return res
	}
	return nil
}

// AfterHandler has do called by [Writer.Finish]. It reports false if it is too late for that.
func (w *Writer) AfterHandler(do func()) bool {
	for next := (&cleanUp{do: do}); ; {
		if next.earlier = w.after.Load(); next.earlier == handlerDone {
			return false
		}
		if w.after.CompareAndSwap(next.earlier, next) {
			return true
		}
	}
}

// Finish runs the functions given to AfterHandler, last first. Each middleware that calls [Wrap]
// must defer it.
func (w *Writer) Finish() {
	for c := w.after.Swap(handlerDone); c != nil; c = c.earlier {
		c.do()
	}
}

// ReportFor returns the report of the nearest middleware around w that has the same style as by. If
// there is none, it returns a new report.
func ReportFor(w http.ResponseWriter, by *Reporter) *Report {
	if r := by.reportAround(w); r != nil {
		return r
	}
	return &Report{by: by}
}

func (by *Reporter) reportAround(w http.ResponseWriter) *Report {
	for res := writerOf(w); res != nil; res = writerOf(res.ResponseWriter) {
		if res.Report.by.Style == by.Style {
			return res.Report
		}
	}
	return nil
}

// writerOf returns the nearest Writer that w is or wraps, or nil.
func writerOf(w http.ResponseWriter) *Writer {
	for ; w != nil; w = unwrap(w) {
		switch res := w.(type) {
		case *Writer:
			return res
		case hijacker:
			return res.Writer
		}
	}
	return nil
}

// find returns the nearest writer that w is or wraps, of those that implement the interface T.
func find[T any](w http.ResponseWriter) (found T, ok bool) {
	for ; w != nil; w = unwrap(w) {
		if found, ok = w.(T); ok {
			break
		}
	}
	return found, ok
}

func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if u, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return u.Unwrap()
	}
	return nil
}

// Commit checks the headers of the final response, the first time that it is called. It reports
// whether the handler's output should be sent. Middleware calls it too, in case the handler wrote
// nothing.
func (w *Writer) Commit(status int) bool {
	if onStatus := w.OnStatus; onStatus != nil {
		w.OnStatus = nil
		w.dropping = !onStatus(status)
	}
	if !w.committed {
		w.committed = true
		if w.exposed.Load() {
			w.own.reconcile(w.ResponseWriter.Header(), status)
		}
	}
	return !w.dropping
}

// expose returns the writer inside w, and notes that the handler can now change the header map.
func (w *Writer) expose() http.ResponseWriter {
	if !w.exposed.Load() {
		w.exposed.Store(true)
	}
	return w.ResponseWriter
}

// Unwrap serves [http.ResponseController].
func (w *Writer) Unwrap() http.ResponseWriter { return w.expose() }

// Header returns the header map, which then needs checking before it is sent.
func (w *Writer) Header() http.Header {
	h := w.expose().Header()
	if w.hijacked { // httputil.ReverseProxy adds the headers of a 101 after hijacking
		w.own.reconcile(h, http.StatusSwitchingProtocols)
	}
	return h
}

// WriteHeader sends a status. Only 101 and those from 200 up are final.
func (w *Writer) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols && !w.committed {
		w.own.reconcile(w.ResponseWriter.Header(), status)
	} else if !w.Commit(status) {
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) Write(p []byte) (int, error) {
	if !w.Commit(http.StatusOK) {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

// WriteString spares io.WriteString a copy.
func (w *Writer) WriteString(s string) (int, error) {
	if !w.Commit(http.StatusOK) {
		return len(s), nil
	}
	return io.WriteString(w.ResponseWriter, s)
}

// ReadFrom keeps sendfile working. Like net/http's, it commits nothing until src
// has given a byte, so that a handler whose copy fails at once can still answer 500.
func (w *Writer) ReadFrom(src io.Reader) (n int64, err error) {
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

// Flush implements [http.Flusher].
func (w *Writer) Flush() { _ = w.FlushError() }

// FlushError serves [http.ResponseController].
func (w *Writer) FlushError() error {
	if !w.Commit(http.StatusOK) && rpc.IsTrailersOnly(w.ResponseWriter.Header()) {
		return nil // the answer of OnStatus must end the stream as it is sent
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// CloseNotify implements the deprecated http.CloseNotifier, by which gin's streams learn
// that the client has left. Where the server has none, the channel never delivers.
func (w *Writer) CloseNotify() <-chan bool {
	if inner, ok := find[interface{ CloseNotify() <-chan bool }](w.ResponseWriter); ok {
		return inner.CloseNotify()
	}
	return nil
}

func (w hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.Commit(http.StatusSwitchingProtocols) {
		return nil, nil, http.ErrNotSupported
	}
	w.hijacked = true
	return http.NewResponseController(w.ResponseWriter).Hijack()
}
