package push

import "net/http"

// The names of the standard policy's buckets.
const (
	IP        = "ip"
	Send      = "send"
	Broadcast = "broadcast"
	Read      = "read"
	Audience  = "audience"
	Anonymous = "anonymous"
)

// MaxBodyBytes is the largest body that the standard policy takes by default.
const MaxBodyBytes = 1 << 20

// IsRead reports whether a request with this method draws from the Read bucket. Any other request is a send.
func IsRead(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}
