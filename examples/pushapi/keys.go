package main

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

type apiKey struct {
	id, app  string
	lockedTo netip.Prefix // if it is set, the key works only from these addresses
}

// apiKeys stands in for a database, which would hold hashes of the secrets.
var apiKeys = map[string]apiKey{
	"demo-key-1":      {id: "key-1", app: "shop"},
	"demo-key-2":      {id: "key-2", app: "shop"},
	"demo-key-locked": {id: "key-3", app: "shop", lockedTo: netip.MustParsePrefix("192.0.2.0/24")},
	"demo-key-other":  {id: "key-4", app: "news"},
}

// authenticate tells the policy who calls. It gives the key's ID, never its secret.
func (a *api) authenticate(r *http.Request) (ratelimit.Caller, error) {
	key, ok := apiKeys[demo.BearerToken(r)]
	if !ok {
		return ratelimit.Caller{}, ratelimit.ErrUnauthorized
	}
	if key.lockedTo.IsValid() && !key.lockedTo.Contains(a.limiter.ClientAddr(r)) {
		return ratelimit.Caller{}, ratelimit.ErrForbidden
	}
	return ratelimit.Caller{Key: key.id, App: key.app}, nil
}
