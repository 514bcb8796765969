package ratelimit

import (
	"net/http"
	"net/netip"
)

// On returns rule limited to the requests that match one of patterns, which are
// those of [http.ServeMux], such as "POST /login". As there, GET matches HEAD too,
// and a bad pattern panics.
func (rule Rule) On(patterns ...string) Rule {
	need(rule != nil && len(patterns) > 0, `Rule.On needs a rule and a pattern, such as "POST /login"`)
	mux := http.NewServeMux()
	addRoutes(mux, patterns)
	return func(r *http.Request) Draw {
		// A path such as //login matches too: some routers serve it.
		if _, pattern := mux.Handler(r); pattern == "" {
			return Draw{}
		}
		return rule(r)
	}
}

// WithExemptRoutes makes the limiter's middleware and [Limiter.Admit] count no
// request that matches one of patterns, which are those of [http.ServeMux]. A path
// that is not in its plain form, such as /x/../healthz, is never exempt.
func WithExemptRoutes(patterns ...string) Option {
	return func(l *Limiter) {
		if l.exemptRoutes == nil {
			l.exemptRoutes = http.NewServeMux()
		}
		addRoutes(l.exemptRoutes, patterns)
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
	if l.exemptRoutes == nil || r.URL.RawPath != "" {
		return false
	}
	h, _ := l.exemptRoutes.Handler(r)
	_, ok := h.(matched) // and not a redirect to the plain path
	return ok
}

// matched is the handler of every pattern in a mux that serves only to match.
type matched struct{ http.Handler }

func addRoutes(mux *http.ServeMux, patterns []string) {
	for _, pattern := range patterns {
		mux.Handle(pattern, matched{})
	}
}
