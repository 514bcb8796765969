package admin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit"
)

// doneNotes has what the page says after each action.
var doneNotes = map[string]string{
	"reset":    "The key has all of its tokens back.",
	"override": "The override is set. It applies on every server within 5 seconds.",
	"remove":   "The override is removed. That applies on every server within 5 seconds.",
}

// change carries out the action of req, and logs it. Its error is a [fault].
func (h *handler) change(r *http.Request, req request) error {
	ctx := context.WithoutCancel(r.Context()) // finish even if the client leaves, so that the log has the true result
	b, first := req.subject.bucket, req.subject.key[0]
	hash := sha256.Sum256([]byte(first))
	attrs := []slog.Attr{
		slog.String("action", req.action), slog.String("bucket", b.Name()),
		slog.String("key_sha256", hex.EncodeToString(hash[:4])), slog.String("from", h.limiter.ClientAddr(r).String()),
	}
	if req.action == "override" || req.action == "remove" {
		attrs = append(attrs, currentOverride(ctx, b, first)...)
	}
	var err error
	switch req.action {
	case "reset":
		err = h.limiter.Reset(ctx, b.For(req.subject.key...))
	case "remove":
		err = b.RemoveOverride(ctx, first)
	case "override":
		limit, until, bad := h.overrideOf(req)
		if bad != nil {
			return bad
		}
		attrs = append(attrs, slog.String("limit", limit.String()), slog.String("for", req.duration))
		err = b.Override(ctx, first, limit, until)
	default:
		return badRequest("Write action=lookup, action=reset, action=override or action=remove.")
	}

	if err == nil {
		h.limiter.Logger().LogAttrs(ctx, slog.LevelInfo, "ratelimit: a key was changed on the admin page", attrs...)
		return nil
	}
	h.limiter.Logger().LogAttrs(ctx, slog.LevelWarn, "ratelimit: a change on the admin page failed", append(attrs, slog.Any("error", err))...)
	if errors.Is(err, ratelimit.ErrUnavailable) {
		return &fault{Status: http.StatusServiceUnavailable, Message: "The store did not confirm the change. Make it again once the store is back."}
	}
	return unprocessable(err)
}

// currentOverride describes the stored override that a change is about to end, so that an operator
// can restore it from the log. It returns nil if the key has none.
func currentOverride(ctx context.Context, b *ratelimit.Bucket, key string) []slog.Attr {
	all, _ := b.StoredOverrides(ctx) // if the store is down, the change fails too
	for _, o := range all {
		if o.Key != key {
			continue
		}
		until := "good"
		if !o.Until.IsZero() {
			until = o.Until.Format(time.RFC3339)
		}
		return []slog.Attr{slog.String("old_limit", o.Limit.String()), slog.String("old_until", until)}
	}
	return nil
}

// overrideOf returns the limit that req asks for, and when it is to end. The zero time means never.
func (h *handler) overrideOf(req request) (limit ratelimit.Limit, until time.Time, err error) {
	if limit, err = ratelimit.ParseLimit(req.limit); err != nil {
		return limit, until, unprocessable(err)
	}
	if req.duration == "good" {
		return limit, until, nil
	}
	duration, err := time.ParseDuration(strings.ReplaceAll(req.duration, " ", ""))
	if err != nil || duration <= 0 {
		return limit, until, badRequest("Say how long the override holds: for=24h, for=30m or for=good.")
	}
	return limit, h.limiter.Now().Add(duration), nil
}

// unprocessable returns the fault for a change that the limiter has rejected.
func unprocessable(err error) error {
	return &fault{Status: http.StatusUnprocessableEntity, Message: "Nothing was changed: " + messageOf(err) + "."}
}

// messageOf returns the text of an error from package ratelimit, as the page shows it.
func messageOf(err error) string { return strings.TrimPrefix(err.Error(), "ratelimit: ") }
