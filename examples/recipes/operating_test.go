package recipes

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestARaisedLimitEndsAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rate := ratelimit.New().Bucket("rate", ratelimit.PerSecond(50))
		require.NoError(t, raiseForADay(t.Context(), rate, "acme"))
		assert.Equal(t, ratelimit.PerSecond(500), rate.Limit("acme"))

		time.Sleep(24 * time.Hour)
		assert.Equal(t, ratelimit.PerSecond(50), rate.Limit("acme"))
	})
}

func TestALimitOnTrialOnlyLogs(t *testing.T) {
	var logged strings.Builder
	h := tryLimit(ratelimit.New(frozen()), okHandler, acme, slog.New(slog.NewTextHandler(&logged, nil)))

	assert.Equal(t, map[int]int{200: 602}, statuses(h, 602, "GET /"))
	assert.Equal(t, 2, strings.Count(logged.String(), "bucket=trial key_id=acme"))
}

func TestManyRefusalsAlertOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var alerts []string
		rate := ratelimit.New(tellSales(func(message string) { alerts = append(alerts, message) })).Bucket("rate", ratelimit.PerSecond(50))
		for range 100 {
			rate.Allow("acme")
		}
		synctest.Wait()
		assert.Equal(t, []string{"acme has reached its rate limit"}, alerts)
	})
}
