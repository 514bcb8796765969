// Package route matches requests against the patterns of [http.ServeMux].
package route

import (
	"net/http"
	"net/url"
)

// A Set is some patterns.
type Set struct {
	mux   *http.ServeMux
	other string // the pattern that the mux gives for all other requests
}

// marker is the handler of every pattern in a Set.
type marker struct{ http.Handler }

// NewSet returns the set of patterns. Like a ServeMux, it panics if one is not valid.
func NewSet(patterns []string) Set {
	s := Set{mux: http.NewServeMux()}
	for _, pattern := range patterns {
		s.mux.Handle(pattern, marker{})
	}
	// A mux is slow to find that nothing matches, so it gets a catch-all if it has none.
	if matches, _ := s.Match(&http.Request{Method: "?", URL: &url.URL{Path: "/?"}}); !matches {
		s.other = "/"
		s.mux.Handle(s.other, marker{})
	}
	return s
}

// Match reports whether r matches a pattern, and whether its path is in its plain
// form. A path such as //login matches /login but is not plain: some routers serve
// it as that route, and others do not.
func (s Set) Match(r *http.Request) (matches, plain bool) {
	h, pattern := s.mux.Handler(r)
	matches = pattern != s.other && pattern != ""
	if r.URL.RawPath == "" {
		_, plain = h.(marker) // and not a redirect
	} else if !matches { // some routers take %2F for a slash
		matches, _ = s.Match(&http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: r.URL.Path}})
	}
	return matches, plain
}
