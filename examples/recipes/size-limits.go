package recipes

import (
	"context"
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// newSizeCheckedSend returns the handler for a send route. countDevices and deliver are your functions.
func newSizeCheckedSend(
	countDevices func(*http.Request, ratelimit.Notification) (int, error),
	deliver func(context.Context, ratelimit.Notification) error,
) http.Handler {
	limits := ratelimit.DefaultSizeLimits()
	limits.CountDevices = countDevices // without this, the limit on devices is not checked

	return limits.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, ok := ratelimit.NotificationFrom(r.Context())
		if !ok {
			http.Error(w, "POST a notification.", http.StatusBadRequest)
			return
		}
		if err := deliver(r.Context(), n); err != nil {
			ratelimit.WriteError(w, r, err)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}))
}
