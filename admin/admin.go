// Package admin serves a web page for operators. The page shows how many draws each bucket of a
// limiter has admitted and refused, and which keys are refused most, across all the servers that share
// the limiter's store. An operator can also look up one key, reset it, and set or remove its override.
//
// A request with "Accept: application/json" gets the same information as JSON, whose fields are
// described in docs/admin.md. The page has no script and loads no other resource.
package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Handler returns the admin page of l. Call it on every server. From then on each server counts its
// own decisions, and writes the counts to the store every 2 s while it has traffic. Without a
// store, the page shows and changes only this process.
//
// The page answers 403 unless allow returns true for the request. A nil allow lets nobody in.
//
// The page tracks the most refused keys only for the buckets in listed, and by default for none. Such
// keys are written to the store, shown, and put in links, all in plain text. So do not list a bucket
// whose keys are secrets. The page never puts a key of an unlisted bucket in a URL, but it does show
// the keys of every bucket's stored overrides.
//
// A change needs a POST, which must come from the page's own origin or from a client that is not a
// browser. Each change is logged through l's logger.
//
// Handler panics if l is nil, or if a listed bucket does not belong to l.
func Handler(l *ratelimit.Limiter, allow func(*http.Request) bool, listed ...*ratelimit.Bucket) http.Handler {
	if l == nil {
		panic("admin: the limiter is nil: pass one from ratelimit.New")
	}
	for _, b := range listed {
		if !slices.Contains(l.Buckets(), b) {
			panic("admin: a bucket is nil or another limiter's: list buckets of the limiter that you pass")
		}
	}
	return &handler{limiter: l, allow: allow, recorder: newRecorder(l, slices.Clone(listed))}
}

type handler struct {
	limiter  *ratelimit.Limiter
	allow    func(*http.Request) bool
	origins  http.CrossOriginProtection
	recorder *recorder
}

// A fault is an error whose status and message may be shown to the person who made the request.
type fault = ratelimit.RequestError

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentSecurityPolicy())
	header.Set("Referrer-Policy", "same-origin") // a URL may hold a listed key
	header.Set("X-Content-Type-Options", "nosniff")
	switch {
	case h.allow == nil || !h.allow(r):
		ratelimit.WriteError(w, r, &fault{Status: http.StatusForbidden, Message: "You may not use this page."})
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		header.Set("Allow", "GET, HEAD, POST")
		ratelimit.WriteError(w, r, &fault{Status: http.StatusMethodNotAllowed, Message: "Use GET to look, and POST to change."})
	case h.origins.Check(r) != nil:
		ratelimit.WriteError(w, r, &fault{Status: http.StatusForbidden, Message: "A page on another origin may not change limits."})
	default:
		h.serve(w, r)
	}
}

// serve answers a request that has passed the access checks. It makes any change, and then shows the page or its JSON.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) {
	asJSON := strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), "application/json")
	req, err := h.parseRequest(w, r)
	done := r.URL.Query().Get("done") // the action that has just been carried out
	if err == nil && r.Method == http.MethodPost && req.action != "lookup" {
		err, done = h.change(r, req), req.action

		// A redirect keeps a reload of the page from repeating the change. But it puts the key in a URL,
		// and so in access logs and browser history. An unlisted key may be a secret, and gets no redirect.
		if err == nil && !asJSON && h.recorder.isListed(req.subject.bucket) {
			w.Header().Set("Location", req.subject.link()+"&done="+done)
			w.WriteHeader(http.StatusSeeOther)
			return
		}
	}
	if err != nil && asJSON {
		ratelimit.WriteError(w, r, err)
		return
	}
	v := h.gather(r.Context(), req.subject)
	if asJSON {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(v) // the client may have left
		return
	}
	problem, _ := errors.AsType[*fault](err)
	writePage(w, page{view: v, Problem: problem, Done: doneNotes[done], TypedLimit: req.limit, ChosenDuration: req.duration})
}
