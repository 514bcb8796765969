package response

import "net/http"

// Send writes a response that comes from the library itself, and forbids caching it.
func Send(w http.ResponseWriter, status int, contentType string, body []byte) {
	noStore(w.Header())
	SendRefusal(w, status, contentType, body)
}

// SendRefusal is Send for a response that [Report.Refuse] has prepared.
func SendRefusal(w http.ResponseWriter, status int, contentType string, body []byte) {
	h := w.Header()
	delete(h, "Content-Length")
	h["Content-Type"] = []string{contentType}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}

// noStore keeps caches from giving one client's answer to others. It also removes the
// headers that some caches prefer to Cache-Control, which middleware further out may have set.
func noStore(h http.Header) { noStoreIn(h, make([]string, 1)) }

// noStoreIn is noStore without the allocation. It stores the value of Cache-Control in room, a
// slice of one.
func noStoreIn(h http.Header, room []string) {
	if len(h) > 0 {
		for _, name := range [...]string{"Expires", "X-Accel-Expires", "Surrogate-Control", "Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control"} {
			delete(h, name)
		}
	}
	room[0], h["Cache-Control"] = "no-store", room
}

// WithStatus calls write to answer through w. The response has the given status, unless write sets
// another.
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
