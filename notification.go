package ratelimit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/decimal"
	"github.com/ratelimit/ratelimit/internal/forwarded"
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

// Handler returns next behind the limits. It decodes a request's body as a [Notification]
// and applies the limits to it. It answers 422 if one is broken, and 400 if the body is not
// a notification in JSON and UTF-8. Next gets the checked notification from
// [NotificationFrom], and can still read the body as it was sent.
//
// GET, HEAD, OPTIONS and TRACE pass unchecked, and so does a request with no body. A body
// may have 1 MiB, or behind [Enforcer.Handler] as much as the policy takes. Handler panics
// if a limit is out of range.
func (l SizeLimits) Handler(next http.Handler) http.Handler {
	if err := l.validate(); err != nil {
		panic(err.Error())
	}
	bodies := &bodyReader{limit: push.MaxBodyBytes, yields: true}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if push.IsRead(r.Method) {
			next.ServeHTTP(w, r)
			return
		}
		checked := new(checkedNotification)
		r = r.WithContext(context.WithValue(r.Context(), notificationKey{}, checked))
		peer, _ := forwarded.ParseAddr(r.RemoteAddr)
		body, err := bodies.read(w, r, addrKey(peer, defaultIPv6Prefix))
		if err == nil {
			checked.sent, err = l.check(r, body, &checked.Notification)
		}
		if err != nil {
			WriteError(w, r, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// check decodes the body of r into n and applies the limits. It reports whether there was a body.
func (l SizeLimits) check(r *http.Request, body []byte, n *Notification) (sent bool, err error) {
	if body, err = jsonIn(r, body); err != nil || len(body) == 0 {
		return false, err
	}
	labelJSON(r)
	if err := decodeNotification(body, n); err != nil {
		return true, err
	}
	if err := l.Apply(n); err != nil || l.CountDevices == nil {
		return true, err
	}
	if n.Devices, err = l.CountDevices(r, *n); err != nil {
		return true, err
	}
	return true, l.checkDelivery(n)
}

func decodeNotification(body []byte, n *Notification) error {
	if !utf8.Valid(body) { // encoding/json would replace what it cannot read, in silence
		return &RequestError{Status: http.StatusBadRequest, Message: "The body is not in UTF-8."}
	}
	err := json.Unmarshal(body, n)
	switch wrong, _ := errors.AsType[*json.UnmarshalTypeError](err); {
	case err == nil:
		return nil
	case wrong == nil:
		return &RequestError{Status: http.StatusBadRequest, Message: fmt.Sprintf("The body is not JSON: %v.", err)}
	case wrong.Field == "":
		return &RequestError{Status: http.StatusBadRequest, Message: "The body must be a JSON object."}
	default:
		name, _, _ := strings.Cut(wrong.Field, ".")
		return &RequestError{
			Status: http.StatusBadRequest, Field: name,
			Message: fmt.Sprintf("%s has the wrong type: a JSON %.40s does not fit there.", name, wrong.Value),
		}
	}
}

// NotificationFrom returns the notification that [SizeLimits.Handler] has checked for the
// request with this context, with its data cut. It reports false if there is none.
func NotificationFrom(ctx context.Context) (Notification, bool) {
	if checked, ok := ctx.Value(notificationKey{}).(*checkedNotification); ok {
		return checked.Notification, checked.sent
	}
	return Notification{}, false
}

type notificationKey struct{}

type checkedNotification struct {
	Notification
	sent bool // the request had a body
}
