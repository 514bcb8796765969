package ratelimit

import (
	"encoding/json"
	"strconv"

	"github.com/ratelimit/ratelimit/internal/decimal"
	"github.com/ratelimit/ratelimit/internal/push"
)

// A Notification is a send, as [SizeLimits.Apply] checks it. Decode one from a
// request, embed it in a request type that has more fields, or fill one in
// from an API with other field names. Every field is optional.
type Notification struct {
	IncludedSegments       []string        `json:"included_segments,omitempty"`
	Tag                    json.RawMessage `json:"tag,omitempty"` // a string or an object
	IncludeSubscriptionIDs []string        `json:"include_subscription_ids,omitempty"`
	IncludeExternalIDs     []string        `json:"include_external_ids,omitempty"`

	// Devices is how many devices the send reaches. The app counts them; JSON
	// never sets this field.
	Devices  int      `json:"-"`
	Throttle Throttle `json:"throttle_rate_per_minute,omitempty"`

	Contents map[string]string   `json:"contents,omitempty"` // the message, by language
	Headings map[string]string   `json:"headings,omitempty"` // the title, by language
	URL      string              `json:"url,omitempty"`
	Buttons  NotificationButtons `json:"buttons,omitempty"`
	Data     NotificationData    `json:"data,omitempty"`
}

// A Throttle is the number of deliveries a minute that a send asks for. Zero
// means that it asks for no throttle.
//
// An API with other field names can use the type in its own request to get the
// same decoding.
type Throttle int

// UnmarshalJSON reads a positive whole number in any spelling, and ignores
// null. It never fails: any other value, 0 included, becomes -1, so that
// [SizeLimits.Apply] answers it with the rule that it broke.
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

// NotificationData is a notification's own data: any values that encode as JSON.
type NotificationData map[string]any

// UnmarshalJSON decodes numbers as [json.Number], so that none is rounded.
func (d *NotificationData) UnmarshalJSON(text []byte) error {
	return push.DecodeKeepingNumbers(text, (*map[string]any)(d))
}

// NotificationButtons are a notification's buttons: any values that encode as JSON.
type NotificationButtons []any

// UnmarshalJSON decodes numbers as [json.Number], so that none is rounded.
func (b *NotificationButtons) UnmarshalJSON(text []byte) error {
	return push.DecodeKeepingNumbers(text, (*[]any)(b))
}
