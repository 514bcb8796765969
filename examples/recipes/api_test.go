package recipes

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestBadCredentialsDoNotLockOutAValidKey(t *testing.T) {
	authenticate := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer secret" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
	h := limitAPI(ratelimit.New(frozen()), okHandler, authenticate, acme)

	assert.Equal(t, map[int]int{401: 120, 429: 1}, statuses(h, 121, "GET /"))
	assert.Equal(t, map[int]int{200: 100, 429: 1}, statuses(h, 101, "GET /", "Authorization: Bearer secret"))
}

func TestSearchesCostMoreAndInvitationsHaveTheirOwnLimit(t *testing.T) {
	h := limitRoutes(ratelimit.New(frozen()), okHandler, acme)

	assert.Equal(t, map[int]int{200: 50, 429: 10}, statuses(h, 60, "POST /invitations"))
	assert.Equal(t, map[int]int{200: 55, 429: 5}, statuses(h, 60, "GET /items?search=x"))
}

func TestAMessageThatIsRefusedCostsNothing(t *testing.T) {
	maySend := newMailLimit(ratelimit.New(frozen()))
	for _, c := range []struct {
		recipients int
		ok         bool
		wait       time.Duration
	}{{9000, true, 0}, {1010, false, 24 * time.Hour}, {10_001, false, 0}, {1000, true, 0}} {
		ok, wait, err := maySend(t.Context(), "acme", c.recipients)
		require.NoError(t, err)
		assert.Equal(t, c.ok, ok, c)
		assert.Equal(t, c.wait, wait, c)
	}
}

func TestRefusalsHaveTheAPIsOwnFormat(t *testing.T) {
	h := ratelimit.PerIP(ratelimit.PerMinute(1), append(ownAnswers(), frozen())...)(okHandler)
	answerTo(h, "GET /", "")
	w := answerTo(h, "GET /", "")

	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.JSONEq(t, `{"code":"rate_limited","limit":"ip"}`, w.Body.String())
	assert.Equal(t, "60", w.Header().Get("Retry-After"))
	assert.Equal(t, "0", w.Header().Get("X-RateLimit-Remaining"))
	assert.Empty(t, w.Header().Get("RateLimit-Remaining"))
}

func TestClientsBehindABalancerAreCountedApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limitBehindBalancer(okHandler)

		assert.Equal(t, map[int]int{200: 600, 429: 1}, statuses(h, 601, "GET /", "X-Forwarded-For: 203.0.113.7"))
		assert.Equal(t, map[int]int{429: 1}, statuses(h, 1, "GET /", "X-Forwarded-For: 198.51.100.1, 203.0.113.7"))
		assert.Equal(t, map[int]int{200: 1}, statuses(h, 1, "GET /", "X-Forwarded-For: 203.0.113.8"))
	})
}
