package ratelimit

import (
	"encoding/json"
	"strconv"

	"github.com/ratelimit/ratelimit/internal/decimal"
	"github.com/ratelimit/ratelimit/internal/push"
)

// A Notification is a push notification that a client asks to send, in the form that [SizeLimits.Apply] checks.
// You can decode one from a request, or embed it in a request type that has more fields. If your API uses
// other field names, fill one in yourself. Every field is optional.
type Notification struct {
	// These fields say whom the notification is for.
	IncludedSegments       []string        `json:"included_segments,omitempty"`
	Tag                    json.RawMessage `json:"tag,omitempty"` // a string or an object
	IncludeSubscriptionIDs []string        `json:"include_subscription_ids,omitempty"`
	IncludeExternalIDs     []string        `json:"include_external_ids,omitempty"`

	// Devices is how many devices the send reaches. Your code counts them: a client's JSON cannot set this field.
	Devices  int      `json:"-"`
	Throttle Throttle `json:"throttle_rate_per_minute,omitempty"`

	Contents map[string]string   `json:"contents,omitempty"` // the message, by language
	Headings map[string]string   `json:"headings,omitempty"` // the title, by language
	URL      string              `json:"url,omitempty"`
	Buttons  NotificationButtons `json:"buttons,omitempty"`
	Data     NotificationData    `json:"data,omitempty"`
}

// A Throttle is the rate at which a client wants its notification delivered, in deliveries a minute.
// Zero means that the client asked for no throttle.
//
// If your API uses other field names, use this type in your own request type to get the same decoding.
type Throttle int

// UnmarshalJSON reads a positive whole number, however JSON writes it: 60, 60.0 or 6e1. It ignores null.
// It never fails. Any other value, including 0, becomes -1, which [SizeLimits.Apply] then rejects with a
// message that says what is allowed.
func (t *Throttle) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	}
	*t = -1
	if len(text) > 0 && '0' <= text[0] && text[0] <= '9' {
		if rate, err := strconv.Atoi(decimal.Canonical(string(text))); err == nil && rate > 0 {
			*t = Throttle(rate)
		}
	}
	return nil
}

// NotificationData is the custom data that a notification carries. Its values may be anything that encodes as JSON.
type NotificationData map[string]any

// UnmarshalJSON decodes numbers as [json.Number], so that none is rounded.
func (d *NotificationData) UnmarshalJSON(text []byte) error {
	return push.DecodeKeepingNumbers(text, (*map[string]any)(d))
}

// NotificationButtons lists a notification's buttons. A button may be anything that encodes as JSON.
type NotificationButtons []any

// UnmarshalJSON decodes numbers as [json.Number], so that none is rounded.
func (b *NotificationButtons) UnmarshalJSON(text []byte) error {
	return push.DecodeKeepingNumbers(text, (*[]any)(b))
}
