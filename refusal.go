package ratelimit

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// WithRefusal replaces the answer to a refused request, which by default is
// {"message":"Too many requests. Retry after 1 second."}. When refuse is called the
// headers are set, and what was unread of the request's body is gone. The status
// is 429 unless refuse writes another.
func WithRefusal(refuse func(http.ResponseWriter, *http.Request, Decision)) Option {
	need(refuse != nil, "WithRefusal(nil): leave the option out for the default answer")
	return func(l *Limiter) {
		l.refusal = func(w http.ResponseWriter, r *http.Request, d Decision) {
			page := &refusalWriter{ResponseWriter: w}
			refuse(page, r, d)
			page.start()
		}
	}
}

// A refusalWriter sends 429 where another would send 200.
type refusalWriter struct {
	http.ResponseWriter
	started bool
}

func (w *refusalWriter) start() {
	if !w.started {
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func (w *refusalWriter) WriteHeader(status int) {
	w.started = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *refusalWriter) Write(p []byte) (int, error) {
	w.start()
	return w.ResponseWriter.Write(p)
}

// FlatRefusal is a refusal for [WithRefusal]: a 429 with an "error" that names the
// bucket and the "error_code" rate_limited. A draw that was shed or never fits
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
	writeBody(w, http.StatusTooManyRequests, jsonType, text)
}

func messageRefusal(w http.ResponseWriter, _ *http.Request, d Decision) {
	if d.Reason == NeverFits {
		writeMessage(w, http.StatusTooManyRequests, explain(d))
		return
	}
	body := appendWait(append(make([]byte, 0, 64), `{"message":"Too many requests. `...), d.RetryAfter)
	writeBody(w, http.StatusTooManyRequests, jsonType, append(body, `"}`...))
}

// problemRefusal answers with the IETF draft's problem type; see RFC 9457.
func problemRefusal(w http.ResponseWriter, _ *http.Request, d Decision) {
	text, _ := json.Marshal(struct { // strings always marshal
		Type     string   `json:"type"`
		Title    string   `json:"title"`
		Status   int      `json:"status"`
		Detail   string   `json:"detail"`
		Policies []string `json:"violated-policies"`
	}{
		"https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota Exceeded",
		http.StatusTooManyRequests, explain(d), []string{d.Bucket},
	})
	writeBody(w, http.StatusTooManyRequests, "application/problem+json", text)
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
	b = strconv.AppendInt(append(b, "Retry after "...), seconds(wait), 10)
	if seconds(wait) == 1 {
		return append(b, " second."...)
	}
	return append(b, " seconds."...)
}

func setRetryAfter(h http.Header, wait time.Duration) {
	if wait > 0 {
		h[retryAfterHeader] = []string{strconv.FormatInt(seconds(wait), 10)}
	} else {
		delete(h, retryAfterHeader)
	}
}

const jsonType = "application/json"

func writeMessage(w http.ResponseWriter, status int, message string) {
	text, _ := json.Marshal(struct { // strings always marshal
		Message string `json:"message"`
	}{message})
	writeBody(w, status, jsonType, text)
}

func writeBody(w http.ResponseWriter, status int, contentType string, body []byte) {
	h := w.Header()
	delete(h, "Content-Length")
	h["Content-Type"] = []string{contentType}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone cannot be told
}
