package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/reuse"
)

// receiptLife is how long an Idempotency-Key is remembered, while it is among the
// last 100,000. A real service would keep it in its database, with the send.
const receiptLife = 24 * time.Hour

// A receipt is what is remembered of a send that had an Idempotency-Key.
type receipt struct {
	ID          string
	Fingerprint string // of the notification
}

// sendOnce sends n and returns its id, unless the app has sent it under the same
// Idempotency-Key already. The policy has counted the call either way.
func (a *api) sendOnce(r *http.Request, n ratelimit.Notification) (id string, replayed bool, err error) {
	caller, _ := ratelimit.CallerFrom(r.Context())
	var key reuse.Key // with no parts, it is never reused
	if k := r.Header.Get("Idempotency-Key"); k != "" {
		key = reuse.Key{caller.App, k}
	}
	encoded, err := json.Marshal(n) // the same for bodies that differ only in layout
	if err != nil {
		return "", false, err
	}

	mine := receipt{ID: rand.Text(), Fingerprint: fmt.Sprintf("%x", sha256.Sum256(encoded))}
	first, err := a.receipts.Get(r.Context(), key, func(context.Context) (receipt, time.Time, error) {
		a.records.add(record{app: caller.App, id: mine.ID, devices: n.Devices, notification: encoded}) // in place of delivery
		return mine, time.Now().Add(receiptLife), nil
	})
	if err == nil && first.Fingerprint != mine.Fingerprint {
		err = demo.Fault(http.StatusUnprocessableEntity, "This Idempotency-Key was used for another notification. Use a new key.")
	}
	return first.ID, first.ID != mine.ID, err
}
