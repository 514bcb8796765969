// Package route matches requests against patterns in the syntax of [http.ServeMux].
//
// Routers disagree about which paths belong to a route, and a limiter in front of a router cannot
// ask it. So the package answers two questions. [Set.MayServe] is for limits: it matches when in
// doubt, so that no request can avoid a limit. [Set.Serves] is for exemptions: it matches only when
// certain, so that no request can gain one by a trick.
package route

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// A Set is a list of patterns. A request matches it by matching any of them.
type Set []pattern

type pattern struct {
	method, host string    // "" for any
	segments     []segment // without the ending, which subtree and slash describe
	subtree      bool      // it ends in a slash or in {name...}
	slash        bool      // it ends in /{$}
}

// A segment is a part of a pattern between slashes.
type segment struct {
	text     string // unescaped
	wildcard bool
}

// NewSet returns the set of patterns. Like a ServeMux, it panics if one is not valid.
func NewSet(patterns []string) (s Set) {
	for _, text := range patterns {
		s = append(s, parse(strings.TrimSpace(text)))
	}
	return s
}

func parse(text string) (p pattern) {
	http.NewServeMux().Handle(text, http.NotFoundHandler()) // checks the syntax
	rest := text
	if i := strings.IndexAny(rest, " \t"); i >= 0 {
		p.method, rest = strings.ToUpper(rest[:i]), strings.TrimSpace(rest[i:])
	}
	p.host, rest, _ = strings.Cut(rest, "/")
	for part := range strings.SplitSeq(rest, "/") {
		switch {
		case strings.HasPrefix(part, ":"), strings.HasPrefix(part, "*"): // valid, but it would match only itself
			panic(fmt.Sprintf("ratelimit: pattern %q: write {name} for a parameter, and {name...} for the rest of a path", text))
		case part == "{$}":
			p.slash = true
		case part == "", strings.HasSuffix(part, "...}"):
			p.subtree = true
		default:
			p.segments = append(p.segments, segment{unescape(part), part[0] == '{'})
		}
	}
	return p
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// Serves reports whether every router would serve r as one of the patterns. That
// takes a path in its plain form, with no dot segments, doubled slashes or odd escapes.
func (s Set) Serves(r *http.Request) bool {
	for i := range s {
		if p := &s[i]; p.takesMethod(r.Method) && (p.host == "" || p.host == hostOf(r)) && p.is(r.URL.Path) {
			return r.URL.RawPath == "" && isClean(r.URL.Path)
		}
	}
	return false
}

// MayServe reports whether some router, with its usual path middleware, might serve r
// as one of the patterns.
func (s Set) MayServe(r *http.Request) bool {
	for i := range s {
		p := &s[i]
		if !p.takesMethod(strings.ToUpper(r.Method)) || p.host != "" && !strings.EqualFold(p.host, strings.TrimSuffix(hostOf(r), ".")) {
			continue
		}
		// Some routers take %2F for a slash, and others split the path as it was sent.
		if p.mayBe(r.URL.Path, false) || r.URL.RawPath != "" && p.mayBe(r.URL.RawPath, true) {
			return true
		}
	}
	return false
}

func (p *pattern) takesMethod(method string) bool {
	return p.method == "" || p.method == method || p.method == http.MethodGet && method == http.MethodHead
}

func hostOf(r *http.Request) string { return (&url.URL{Host: r.Host}).Hostname() }

// isClean reports whether a path has no dot segments and no doubled slashes.
func isClean(p string) bool {
	if !strings.Contains(p, "/.") && !strings.Contains(p, "//") {
		return true
	}
	return path.Clean(p) == strings.TrimSuffix(p, "/") && p != "//"
}

// is reports whether a path matches p to the letter.
func (p *pattern) is(rest string) bool {
	for _, want := range p.segments {
		var got string
		if got, rest = next(rest); got == "" || !want.wildcard && got != want.text {
			return false
		}
	}
	return p.subtree == (rest != "") && !p.slash || p.slash && rest == "/"
}

// mayBe reports whether a path resembles p, either as it is or once it has been cleaned.
func (p *pattern) mayBe(text string, escaped bool) bool {
	return p.resembles(text, escaped) || !isClean(text) && p.resembles(path.Clean(text), escaped)
}

// resembles reports whether a path matches p apart from letter case, a format suffix
// such as .json, and slashes at its end. A parameter may be empty, and one at the end
// of p may take further segments.
func (p *pattern) resembles(rest string, escaped bool) bool {
	open := p.subtree
	for i, want := range p.segments {
		if rest == "" || rest == "/" {
			return false
		}
		var got string
		if got, rest = next(rest); escaped {
			got = unescape(got)
		}
		last, n := i == len(p.segments)-1, len(want.text)
		if want.wildcard {
			open = open || last && !p.slash
			continue
		}
		if last && len(got) > n && got[n] == '.' && endsHere(rest) {
			got = got[:n]
		}
		if !strings.EqualFold(got, want.text) {
			return false
		}
	}
	return open || endsHere(rest)
}

// endsHere reports whether the rest of a path is only slashes and format suffixes.
func endsHere(rest string) bool {
	for part := range strings.SplitSeq(rest, "/") {
		if part != "" && part[0] != '.' {
			return false
		}
	}
	return true
}

// next returns the first segment of a path, and the rest from its slash on.
func next(p string) (first, rest string) {
	p = strings.TrimPrefix(p, "/")
	if i := strings.IndexByte(p, '/'); i >= 0 {
		return p[:i], p[i:]
	}
	return p, ""
}
