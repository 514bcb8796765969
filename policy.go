package ratelimit

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/ratelimit/ratelimit/internal/audience"
)

// A Policy is the standard policy for a notification API: six limits, and how to
// tell who calls and whom they send to. Start from [DefaultPolicy].
type Policy struct {
	IP        Limit // per address, for every call with a valid key; 6,000 a minute
	Send      Limit // per key, for a POST that names no audience; 50 a second, burst 100
	Broadcast Limit // per key, for a POST that names one; 30 a minute, burst 10
	Read      Limit // per key, for GET, HEAD, OPTIONS and TRACE; 20 a second, burst 40
	Audience  Limit // per app and segment or tag; 10 a minute
	Anonymous Limit // per address, for calls answered 401 or 403; 120 a minute

	// Authenticate says who is calling, or returns [ErrUnauthorized] or
	// [ErrForbidden]. Any other error is answered 503, and nothing is drawn.
	Authenticate func(*http.Request) (Caller, error)

	// Classify says whom a body is sent to. By default it reads included_segments
	// and tag as encoding/json would. Its error is answered by [WriteError].
	Classify func(r *http.Request, body []byte) (Audience, error)

	// MaxBodyBytes is the largest body that is taken; 1 MiB.
	MaxBodyBytes int
}

// A Caller is an identity that authentication has verified.
type Caller struct {
	Key string // the ID of the API key
	App string // the app that the key belongs to; if empty, the key is its own app
}

// An Audience is the segments and tags that a send names, at most 100 of each.
// Letter case and outer spaces make no difference, and a blank name is none.
type Audience struct {
	Segments, Tags []string
}

// The errors with which [Policy.Authenticate] turns a caller away.
var (
	ErrUnauthorized = errors.New("ratelimit: the key is missing or wrong")  // answered 401
	ErrForbidden    = errors.New("ratelimit: the key may not be used here") // answered 403
)

// DefaultPolicy returns the standard policy with the defaults given in [Policy].
func DefaultPolicy(authenticate func(*http.Request) (Caller, error)) Policy {
	return Policy{
		IP:           PerMinute(6000),
		Send:         PerSecond(50).WithBurst(100),
		Broadcast:    PerMinute(30).WithBurst(10),
		Read:         PerSecond(20).WithBurst(40),
		Audience:     PerMinute(10),
		Anonymous:    PerMinute(120),
		Authenticate: authenticate,
		Classify:     classifyJSON,
		MaxBodyBytes: 1 << 20,
	}
}

// classifyJSON is the default of [Policy.Classify].
func classifyJSON(_ *http.Request, body []byte) (Audience, error) {
	segments, tags, err := audience.Read(bytes.TrimPrefix(body, []byte("\ufeff"))) // a handler may skip a byte order mark
	if err != nil {
		return Audience{}, errLargeAudience
	}
	return Audience{segments, tags}, nil
}

var errLargeAudience = &RequestError{
	Status:  http.StatusUnprocessableEntity,
	Field:   "included_segments",
	Message: fmt.Sprintf("A send names at most %d segments in included_segments, and at most as many tags.", audience.MaxSegments),
}
