package recipes

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func reportUnits(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Units-Used", r.FormValue("units"))
}

func TestTheGatewaySettlesItsEstimate(t *testing.T) {
	// A request passes while the estimate of 2,000 is left of 20,000.
	for units, passed := range map[string]int{"500": 37, "9000": 3, "unknown": 10} {
		h := meteredProxy(ratelimit.New(frozen()), upstreamAt(t, reportUnits), acme)
		assert.Equal(t, map[int]int{200: passed, 429: 40 - passed}, statuses(h, 40, "GET /?units="+units), units)
	}
}

func TestUsageThatIsChargedAfterwardsLeavesADebt(t *testing.T) {
	h := chargeAfterwards(ratelimit.New(frozen()), upstreamAt(t, reportUnits), acme)

	assert.Equal(t, http.StatusOK, answerTo(h, "GET /?units=29999", "").Code)
	assert.Equal(t, "30", answerTo(h, "GET /?units=1", "").Header().Get("Retry-After"))
}
