package response

import "net/http"

// Send writes an answer of the library's own.
func Send(w http.ResponseWriter, status int, contentType string, body []byte) {
	h := w.Header()
	delete(h, "Content-Length")
	texts := []string{contentType, "no-store"} // one allocation for both
	h["Content-Type"] = texts[:1:1]
	setCacheControl(h, texts[1:])
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}

// NoStore keeps caches from giving one client's refusal to others.
func NoStore(h http.Header) { setCacheControl(h, []string{"no-store"}) }

// setCacheControl also removes the headers that some caches prefer to Cache-Control,
// which middleware further out may have set.
func setCacheControl(h http.Header, value []string) {
	h["Cache-Control"] = value
	for _, name := range [...]string{"Expires", "X-Accel-Expires", "Surrogate-Control", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control"} {
		delete(h, name)
	}
}

// WithStatus has write answer through w, with the given status unless it writes another.
func WithStatus(w http.ResponseWriter, status int, write func(http.ResponseWriter)) {
	NoStore(w.Header())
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
