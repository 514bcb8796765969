package client

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"strings"
)

// An id is a seeded hash that stands for a host, account, route or counter, so that no credential is kept.
type id uint64

var seed = maphash.MakeSeed()

// child returns the id of name within parent.
func (parent id) child(name string) id {
	return id(maphash.Comparable(seed, [2]uint64{uint64(parent), maphash.String(seed, name)}))
}

// A target says where a request goes. The account is a child of the host, and the route a child of the account.
type target struct {
	host, account, route id
	likely               [2]string // the buckets to assume until the server has named the route's own
}

// A scope says what the server keys a bucket on.
type scope uint8

const (
	perAccount scope = iota
	perHost
	perRoute
)

// counter returns the id of the named bucket's count for this target.
func (to target) counter(bucket string) id {
	switch scope := scopeOf(bucket); {
	case scope == perRoute || bucket == "":
		return to.route.child(bucket)
	case scope == perHost:
		return to.host.child(bucket)
	}
	return to.account.child(bucket)
}

// identify returns the target of req, using the Transport's Account and Route or their defaults.
func (t *Transport) identify(req *http.Request) target {
	var to target
	to.host = id(0).child(strings.ToLower(cmp.Or(req.Host, req.URL.Host)))

	if t.Account != nil {
		to.account = to.host.child(t.Account(req))
	} else {
		to.account = to.host
		for _, name := range [...]string{"Authorization", "X-Api-Key", "Api-Key"} {
			to.account = to.account.child(req.Header.Get(name))
		}
	}

	if t.Route != nil {
		to.route, to.likely = to.account.child(t.Route(req)), everyRoute
		return to
	}
	method := cmp.Or(req.Method, http.MethodGet)
	to.route = to.account.child(method)
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if isID(segment) {
			segment = "0"
		}
		to.route = to.route.child(segment)
	}
	var variant string
	if to.likely, variant = guess(method, req); variant != "" {
		to.route = to.route.child(variant)
	}
	return to
}

// isID reports whether a path segment has a digit and is not a version such as v1.
func isID(segment string) bool {
	const digits = "0123456789"
	if version, ok := strings.CutPrefix(segment, "v"); ok && len(version) <= 2 && strings.Trim(version, digits) == "" {
		return false
	}
	return strings.ContainsAny(segment, digits)
}
