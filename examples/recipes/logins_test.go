package recipes

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

const asForm = "Content-Type: application/x-www-form-urlencoded"

func isAnnsPassword(account, password string) bool { return account == "ann" && password == "right" }

func TestTheSixthGuessLocksOutOneAddressForLongerEachTime(t *testing.T) {
	mock := clock.NewMock()
	h := passwordLogin(newLoginGuard(ratelimit.WithClock(mock), ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...)), isAnnsPassword)
	try := func(from, form string) string {
		w := answerTo(h, "POST /login", form, asForm, "X-Forwarded-For: "+from)
		return strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Header().Get("Retry-After"), w.Header().Get("RateLimit-Remaining")))
	}

	for _, lockout := range []time.Duration{15 * time.Minute, 30 * time.Minute} {
		for range 5 {
			assert.Equal(t, "401", try("203.0.113.7", "account=Ann+&password=wrong"))
		}
		assert.Equal(t, fmt.Sprint("429 ", lockout.Seconds()), try("203.0.113.7", "account=ann&password=right"))
		assert.Equal(t, "303", try("198.51.100.1", "account=ann&password=right"))
		mock.Add(lockout)
	}
	assert.Equal(t, "303", try("203.0.113.7", "account=ann&password=right"))
}

func TestTheUpstreamOfALoginSeesOnlyTheNameThatWasCounted(t *testing.T) {
	h := proxyLogin(newLoginGuard(frozen()), upstreamAt(t, func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		if r.Form.Encode() == "account=ann&password=right" {
			w.WriteHeader(http.StatusSeeOther)
		}
	}))

	for range 10 {
		assert.Equal(t, http.StatusSeeOther, answerTo(h, "POST /login?account=bob", "account=Ann&password=right&account=eve", asForm).Code)
	}
	for range 5 {
		assert.Equal(t, http.StatusOK, answerTo(h, "POST /login", "account=ann&password=wrong", asForm).Code)
	}
	assert.Equal(t, http.StatusTooManyRequests, answerTo(h, "POST /login", "account=ann&password=right", asForm).Code)
}

func TestUnlockingWorksForAUserWhoKeptTrying(t *testing.T) {
	g := newLoginGuard(frozen(), ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...))
	h := passwordLogin(g, isAnnsPassword)
	try := func(form string) int {
		return answerTo(h, "POST /login", form, asForm, "X-Forwarded-For: 2001:db8::1").Code
	}
	assert.Equal(t, http.StatusBadRequest, try("password=right"))
	for range 30 {
		try("account=ann&password=wrong")
	}
	assert.Equal(t, http.StatusTooManyRequests, try("account=ann&password=right"))

	require.NoError(t, g.unlock(t.Context(), "Ann ", netip.MustParseAddr("2001:db8::1")))
	assert.Equal(t, http.StatusSeeOther, try("account=ann&password=right"))
}
