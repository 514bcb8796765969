// Package admin serves a page for whoever is on call. It shows what a limiter's buckets have
// admitted and refused, and who is refused most, on all the servers that share its store. It
// looks up a key, resets it, and sets or removes its override.
//
//	mux.Handle("/admin/limits/", http.StripPrefix("/admin/limits", admin.Handler(l, isStaff, month)))
//
// A request with "Accept: application/json" gets the same as JSON. The page has no script
// and loads nothing else.
package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// Handler returns the page of l. It serves only the requests for which allow is true, so with a
// nil allow it serves none. Make one on every server: each counts its own calls from then on, and
// writes them to the store every 2 s.
//
// The keys that are refused most are kept only for the buckets in listed. They are shown and
// stored as they are, so leave out a bucket whose keys are secrets.
//
// Changes need a POST from the page's own origin or from outside a browser, and go to l's logger.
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

// A fault is what is wrong with a request, in words for the person who made it.
type fault = ratelimit.RequestError

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", policy())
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

// serve answers a request that is allowed.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) {
	asJSON := strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), "application/json")
	req, err := h.read(w, r)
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
	v := h.view(r.Context(), req.subject)
	if asJSON {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(v) // the client may have left
		return
	}
	problem, _ := errors.AsType[*fault](err)
	writePage(w, page{view: v, Problem: problem, Done: doneNotes[done], Typed: req.limit, Chosen: req.lasts})
}
