package client

import (
	"cmp"
	"hash/maphash"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit/internal/audience"
)

// The standard policy's buckets. Headers do not say what a bucket is keyed on, so that is known by name.
const (
	ipBucket        = "ip"
	sendBucket      = "send"
	broadcastBucket = "broadcast"
	readBucket      = "read"
	audienceBucket  = "audience"
)

// maxInspectedBody is the largest body that the standard policy accepts by default.
const maxInspectedBody = 1 << 20

// An id is a seeded hash that stands for a host, account, route or counter, so that no credential is kept.
type id uint64

var seed = maphash.MakeSeed()

// child returns the id of name within parent.
func (parent id) child(name string) id {
	return id(maphash.Comparable(seed, [2]uint64{uint64(parent), maphash.String(seed, name)}))
}

// A target is where a request goes. Each id lies within the one before it.
type target struct {
	host, account, route id
	likelyBucket         string // what the standard policy would draw from, if known
}

// counter returns the id of the named bucket's count for this target.
func (to target) counter(bucket string) id {
	switch bucket {
	case ipBucket:
		return to.host.child(bucket)
	case audienceBucket, "":
		return to.route.child(bucket)
	}
	return to.account.child(bucket)
}

func (t *Transport) identify(req *http.Request) target {
	var to target
	to.host = id(0).child(strings.ToLower(cmp.Or(req.Host, req.URL.Host)))

	if t.Account != nil {
		to.account = to.host.child(t.Account(req))
	} else {
		to.account = to.host
		for _, name := range [...]string{"Authorization", "X-Api-Key", "Api-Key"} {
			to.account = to.account.child(first(req.Header, name))
		}
	}

	if t.Route != nil {
		to.route = to.account.child(t.Route(req))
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
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		to.likelyBucket = readBucket
	default:
		to.likelyBucket = sendBucket
		if names := audienceOf(req); names != "" {
			to.route, to.likelyBucket = to.route.child(names), broadcastBucket
		}
	}
	return to
}

// isID reports whether a path segment has a digit and is not a version such as v1.
func isID(segment string) bool {
	if version, ok := strings.CutPrefix(segment, "v"); ok && len(version) <= 2 && isDigits(version) {
		return false
	}
	return strings.ContainsFunc(segment, isDigit)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// audienceOf describes the segments and tag that a JSON body names, or returns "" if it names none.
func audienceOf(req *http.Request) string {
	if req.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > maxInspectedBody {
		return ""
	}
	body, err := req.GetBody()
	if err != nil {
		return ""
	}
	defer body.Close()
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	*buf = slices.Grow((*buf)[:0], int(req.ContentLength))
	text := (*buf)[:req.ContentLength]
	defer clear(text) // a body may hold secrets
	if _, err := io.ReadFull(body, text); err != nil {
		return ""
	}
	segments, tags, _ := audience.Read(text) // too many names are the server's to refuse
	if len(segments)+len(tags) == 0 {
		return ""
	}
	return strings.Join(segments, "\x00") + "\x01" + strings.Join(tags, "\x00")
}
