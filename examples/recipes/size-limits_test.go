package recipes

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestOnlyANotificationWithinTheSizeLimitsIsDelivered(t *testing.T) {
	var delivered []ratelimit.Notification
	h := newSizeCheckedSend(
		func(_ *http.Request, n ratelimit.Notification) (int, error) {
			return 600_000 * len(n.IncludedSegments), nil
		},
		func(_ context.Context, n ratelimit.Notification) error { delivered = append(delivered, n); return nil },
	)
	for body, want := range map[string]int{
		`{"unknown":1,"data":{"note":"` + strings.Repeat("x", 2001) + `"}}`: http.StatusAccepted,

		`{"buttons":["Yes","No"]}`:        http.StatusUnprocessableEntity,
		`{"included_segments":["a","b"]}`: http.StatusUnprocessableEntity,
		`not JSON`:                        http.StatusBadRequest,
		``:                                http.StatusBadRequest,
	} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		assert.Equal(t, want, w.Code, body)
	}
	require.Len(t, delivered, 1)
	assert.Len(t, delivered[0].Data["note"], 2000)
}
