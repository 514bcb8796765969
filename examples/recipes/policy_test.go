package recipes

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestTheStandardPolicyRecipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		api := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			caller, _ := ratelimit.CallerFrom(r.Context())
			assert.Equal(t, "shop", caller.App)
		})
		h, e := withStandardPolicy(l, api, func(_ context.Context, apiKey string) (ratelimit.Caller, bool, error) {
			if apiKey == "down" {
				return ratelimit.Caller{}, false, errors.New("the database is down")
			}
			return ratelimit.Caller{Key: "id-" + apiKey, App: "shop"}, apiKey == "a" || apiKey == "b", nil
		})
		send := func(apiKey, body string) int {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
			r.Header.Set("Authorization", "Bearer "+apiKey)
			h.ServeHTTP(w, r)
			return w.Code
		}
		assert.Equal(t, http.StatusUnauthorized, send("wrong", `{}`))
		assert.Equal(t, http.StatusServiceUnavailable, send("down", `{}`))

		for range 200 {
			require.Equal(t, http.StatusOK, send("a", `{}`))
		}
		assert.Equal(t, http.StatusTooManyRequests, send("a", `{}`))

		const toAll = `{"included_segments":["All"]}`
		for range 10 {
			require.Equal(t, http.StatusOK, send("a", toAll))
		}
		assert.Equal(t, http.StatusTooManyRequests, send("b", toAll), "an app's API keys share the audience")
		allowed, err := maySendToSegments(t.Context(), e, netip.IPv6Loopback(), ratelimit.Caller{Key: "id-c", App: "shop"}, []string{"All"})
		require.NoError(t, err)
		assert.False(t, allowed, "a direct call shares the handler's counts")

		require.NoError(t, resetSegment(t.Context(), l, e, "shop", "All"))
		assert.Equal(t, http.StatusOK, send("b", toAll))
	})
}
