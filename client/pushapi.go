package client

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/ratelimit/ratelimit/internal/push"
)

// This file is all that the transport knows of the standard policy, the chain of buckets
// that this library gives a notification API. Headers name a server's buckets, but do not
// say what each is keyed on or which a request will draw from. None of this has any effect
// unless a server uses these names.

// scopeOf returns what the standard policy keys the named bucket on.
func scopeOf(bucket string) scope {
	switch bucket {
	case push.IP:
		return perHost
	case push.Audience:
		return perRoute
	}
	return perAccount
}

// isStandard reports whether the buckets that a call reached are those of the standard policy.
func isStandard(reached []bucket) bool {
	return len(reached) > 1 && slices.Contains([]string{push.Send, push.Broadcast, push.Read}, reached[1].name)
}

// guess returns the buckets that a request is likely to draw from. For a send that names an audience, it also
// returns a text for that audience, so that each audience has a route of its own.
func guess(method string, req *http.Request) (buckets [2]string, variant string) {
	if push.IsRead(method) {
		return [2]string{push.IP, push.Read}, ""
	}
	if audience := audienceOf(req); audience != "" {
		return [2]string{push.IP, push.Broadcast}, audience
	}
	return [2]string{push.IP, push.Send}, ""
}

// everyRoute is the guess for a request of which nothing is known, because the user's Route function names it.
var everyRoute = [2]string{push.IP}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// audienceOf describes the segments and tag that a JSON body names, or returns "" if it names none.
func audienceOf(req *http.Request) string {
	if req.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > push.MaxBodyBytes {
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
	segments, tags, _ := push.ReadAudience(text) // the server will refuse a body that gives an error
	if len(segments)+len(tags) == 0 {
		return ""
	}
	return strings.Join(segments, "\x00") + "\x01" + strings.Join(tags, "\x00")
}
