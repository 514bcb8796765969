package demo

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// BearerToken returns the token in r's Authorization header, or "".
func BearerToken(r *http.Request) string {
	if f := strings.Fields(r.Header.Get("Authorization")); len(f) == 2 && strings.EqualFold(f[0], "Bearer") {
		return f[1]
	}
	return ""
}

// Fault returns an error that is answered with status, and a sentence for the client.
func Fault(status int, format string, args ...any) error {
	return &ratelimit.RequestError{Status: status, Message: fmt.Sprintf(format, args...)}
}

// Routes returns a mux of routes, whose patterns are a method and a path, with one
// method for each path. It has fail answer other requests with 404 or 405.
func Routes(routes map[string]http.Handler, fail func(http.ResponseWriter, *http.Request, error)) http.Handler {
	mux := http.NewServeMux()
	for pattern, h := range routes {
		method, path, _ := strings.Cut(pattern, " ")
		mux.Handle(pattern, h)
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", method)
			fail(w, r, Fault(http.StatusMethodNotAllowed, "This route takes %s.", method))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fail(w, r, Fault(http.StatusNotFound, "There is no route %.100q.", r.URL.Path))
	})
	return mux
}
