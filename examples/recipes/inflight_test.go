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

func TestAFifthStreamIsRefusedUntilOneEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := limitStreams(ratelimit.New(), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }), acme)
		for range 4 {
			go answerTo(h, "GET /", "")
		}
		synctest.Wait()
		assert.Equal(t, http.StatusTooManyRequests, answerTo(h, "GET /", "").Code)

		time.Sleep(2 * time.Minute)
		assert.Equal(t, http.StatusOK, answerTo(h, "GET /", "").Code)
	})
}

func TestAnExportWaitsAMinuteForAPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ratelimit.New()
		exports := l.Bucket("exports", ratelimit.AtOnce(1))
		run := func() error {
			return runExport(t.Context(), l, exports, "acme", func() error { time.Sleep(90 * time.Second); return nil })
		}
		go func() { assert.NoError(t, run()) }()
		synctest.Wait()

		require.EqualError(t, run(), "too many exports are running")
		require.NoError(t, run())
	})
}

func TestNearCapacityPrefetchesAreRefusedAndOtherRequestsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, start := protectCapacity(ratelimit.New(), okHandler), time.Now()

		assert.Equal(t, map[int]int{200: 1600, 429: 400}, statuses(h, 2000, "GET /prefetch/1"))
		assert.Equal(t, map[int]int{200: 600}, statuses(h, 600, "GET /play/1"))
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}
