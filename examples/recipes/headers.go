package recipes

import (
	"encoding/json"
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// ownAnswers returns options for ratelimit.New or ratelimit.PerIP. With them, responses have only
// the three X-RateLimit headers, and a refusal has the API's own error format.
func ownAnswers() []ratelimit.Option {
	refuse := func(w http.ResponseWriter, _ *http.Request, d ratelimit.Decision) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]string{"code": "rate_limited", "limit": d.Bucket})
	}
	return []ratelimit.Option{ratelimit.WithHeaders(ratelimit.HeadersX), ratelimit.WithRefusal(refuse)}
}
