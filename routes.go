package ratelimit

import (
	"net/http"
	"net/netip"
	"net/url"
)

// On returns rule limited to the requests that match one of patterns, which are
// those of [http.ServeMux], such as "POST /login". As there, GET matches HEAD too,
// and a bad pattern panics.
func (rule Rule) On(patterns ...string) Rule {
	need(rule != nil && len(patterns) > 0, `Rule.On needs a rule and a pattern, such as "POST /login"`)
	routes := newRoutes(patterns)
	return func(r *http.Request) Draw {
		// A path such as //login matches too: some routers serve it.
		if matches, _ := routes.match(r); !matches {
			return Draw{}
		}
		return rule(r)
	}
}

// WithExemptRoutes makes the limiter's middleware and [Limiter.Admit] count no
// request that matches one of patterns, which are those of [http.ServeMux]. A path
// that is not in its plain form, such as /x/../healthz, is never exempt.
func WithExemptRoutes(patterns ...string) Option {
	routes := newRoutes(patterns)
	return func(l *Limiter) {
		l.exemptRoutes = append(l.exemptRoutes, routes)
	}
}

// WithExemptAddresses makes the limiter's middleware and [Limiter.Admit] count no
// request whose [Limiter.ClientAddr] is in one of ranges. To exempt a key, give it
// [Unlimited] in [Bucket.SetOverrides].
func WithExemptAddresses(ranges ...netip.Prefix) Option {
	ranges = checkRanges("WithExemptAddresses", ranges)
	return func(l *Limiter) { l.exemptRanges = append(l.exemptRanges, ranges...) }
}

func (l *Limiter) exempt(r *http.Request) bool {
	if l.exemptRanges != nil && contains(l.exemptRanges, l.ClientAddr(r)) {
		return true
	}
	for _, routes := range l.exemptRoutes {
		if matches, plain := routes.match(r); matches && plain {
			return true
		}
	}
	return false
}

// routes matches requests as a ServeMux does.
type routes struct {
	mux   *http.ServeMux
	other string // the pattern that the mux gives for all other requests
}

// route is the handler of every pattern in routes.
type route struct{ http.Handler }

func newRoutes(patterns []string) routes {
	rs := routes{mux: http.NewServeMux()}
	for _, pattern := range patterns {
		rs.mux.Handle(pattern, route{})
	}
	// A mux is slow to find that nothing matches, so it gets a catch-all if it has none.
	if matches, _ := rs.match(&http.Request{Method: "?", URL: &url.URL{Path: "/?"}}); !matches {
		rs.other = "/"
		rs.mux.Handle(rs.other, route{})
	}
	return rs
}

// match reports whether r matches, and whether its path is in its plain form.
func (rs routes) match(r *http.Request) (matches, plain bool) {
	h, pattern := rs.mux.Handler(r)
	matches = pattern != rs.other && pattern != ""
	if r.URL.RawPath == "" {
		_, plain = h.(route) // and not a redirect
	} else if !matches { // some routers take %2F for a slash
		matches, _ = rs.match(&http.Request{Method: r.Method, Host: r.Host, URL: &url.URL{Path: r.URL.Path}})
	}
	return matches, plain
}
