package ratelimit

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/push"
)

// SizeLimits bound the size of a [Notification]. Start from [DefaultSizeLimits] and change the fields that
// differ. Then use [SizeLimits.Handler] as middleware, or call [SizeLimits.Apply] yourself.
//
// A value that is exactly at a limit passes. A character is a Unicode code point. A limit of 0 allows none: it
// does not select the default. To remove a limit, set it to math.MaxInt. No limit may be negative, and Throttle,
// Payload, DataKey and DataValue must be at least 1.
type SizeLimits struct {
	IDs       int // IDs in IncludeSubscriptionIDs, and in IncludeExternalIDs; default 500
	Devices   int // devices that a send reaches; default 1,000,000
	Throttle  int // the highest throttle; default 100,000
	Message   int // characters of the message in each language; default 2,000
	Title     int // characters of the title in each language; default 120
	URL       int // characters of the link; default 500
	Buttons   int // buttons; default 1
	DataKey   int // characters to which a data key is cut; default 40
	DataValue int // characters to which a data value of type string is cut; default 2,000
	Payload   int // bytes of the payload in the language where it is largest; default 4,096

	// MeasurePayload returns the size in bytes of the largest payload that your code would build from n. Apply
	// calls it once, after the other checks have passed and the data has been cut. It must not modify n's maps
	// or slices.
	//
	// If MeasurePayload is nil, Apply measures this Apple payload as compact UTF-8 JSON. It leaves out empty
	// parts, and counts only the escapes that JSON requires.
	//
	//	{"aps":{"alert":{"title":…,"body":…}},"url":…,"buttons":…,"data":…}
	//
	// A language that lacks a title or a message uses the "en" one.
	MeasurePayload func(n Notification) (int, error)

	// CountDevices returns how many devices a send would reach. [SizeLimits.Handler] calls it after the other
	// checks have passed. If it returns an error, [WriteError] answers the request. If CountDevices is nil,
	// Handler does not check the Devices limit. Apply never calls it, and checks n.Devices instead.
	CountDevices func(r *http.Request, n Notification) (int, error)
}

// DefaultSizeLimits returns SizeLimits in which each field has the default that [SizeLimits] states.
func DefaultSizeLimits() SizeLimits {
	return SizeLimits{
		IDs:       500,
		Devices:   1_000_000,
		Throttle:  100_000,
		Message:   2_000,
		Title:     120,
		URL:       500,
		Buttons:   1,
		DataKey:   40,
		DataValue: 2_000,
		Payload:   4_096,
	}
}

// Apply checks n against the limits, in the order of their fields, and returns an error for the first that is
// broken. Keys and strings in n.Data that are too long are cut instead. To cut them Apply replaces n.Data, so
// it never modifies the original map. If Apply fails, n is unchanged.
//
// If n breaks a limit, the error is a [*RequestError] with status 422. Any other error is the server's fault:
// a limit is out of range, a Go value does not encode as JSON, or MeasurePayload failed. [WriteError] answers
// both kinds.
func (l SizeLimits) Apply(n *Notification) error {
	if err := l.validate(); err != nil {
		return err
	}
	if err := l.checkDelivery(n); err != nil {
		return err
	}
	if err := l.checkContent(n); err != nil {
		return err
	}
	data, err := l.cutData(n.Data)
	if err != nil {
		return err
	}
	cut := *n
	cut.Data = data
	if err := l.checkPayload(cut); err != nil {
		return err
	}
	n.Data = data
	return nil
}

func (l SizeLimits) validate() error {
	for _, f := range []struct {
		name         string
		value, least int
	}{
		{"IDs", l.IDs, 0},
		{"Devices", l.Devices, 0},
		{"Throttle", l.Throttle, 1},
		{"Message", l.Message, 0},
		{"Title", l.Title, 0},
		{"URL", l.URL, 0},
		{"Buttons", l.Buttons, 0},
		{"DataKey", l.DataKey, 1},
		{"DataValue", l.DataValue, 1},
		{"Payload", l.Payload, 1},
	} {
		if f.value < f.least {
			return fmt.Errorf("ratelimit: SizeLimits.%s is %d and must be at least %d: "+
				"start from DefaultSizeLimits, and use math.MaxInt for no limit", f.name, f.value, f.least)
		}
	}
	return nil
}

func (l SizeLimits) checkDelivery(n *Notification) error {
	const idsRule = "holds at most %d ids."
	switch {
	case len(n.IncludeSubscriptionIDs) > l.IDs:
		return sizeFieldError("include_subscription_ids", idsRule, l.IDs)
	case len(n.IncludeExternalIDs) > l.IDs:
		return sizeFieldError("include_external_ids", idsRule, l.IDs)
	case n.Devices > l.Devices:
		return sizeError("devices", fmt.Sprintf("This send reaches %s devices. One send reaches at most %s.",
			groupThousands(n.Devices), groupThousands(l.Devices)))
	case n.Throttle < 0 || int(n.Throttle) > l.Throttle:
		return sizeFieldError("throttle_rate_per_minute", "is a whole number from 1 to %d.", l.Throttle)
	}
	return nil
}

func (l SizeLimits) checkContent(n *Notification) error {
	if err := checkLanguages("contents", n.Contents, l.Message); err != nil {
		return err
	}
	if err := checkLanguages("headings", n.Headings, l.Title); err != nil {
		return err
	}
	switch {
	case hasMoreChars(n.URL, l.URL):
		return sizeFieldError("url", "is at most %d characters.", l.URL)
	case len(n.Buttons) <= l.Buttons:
		return nil
	case l.Buttons == 0:
		return sizeError("buttons", "Send no buttons.")
	case l.Buttons == 1:
		return sizeError("buttons", "Send one button.")
	}
	return sizeError("buttons", fmt.Sprintf("Send at most %d buttons.", l.Buttons))
}

// checkLanguages reports the first language, in sorted order, whose text is
// too long.
func checkLanguages(field string, texts map[string]string, limit int) error {
	var over []string
	for language, text := range texts {
		if hasMoreChars(text, limit) {
			over = append(over, language)
		}
	}
	if over == nil {
		return nil
	}
	first := slices.Min(over)
	return sizeFieldError(field, "is at most %d characters in each language. %s has %d.",
		limit, quoteKey(first), utf8.RuneCountInString(texts[first]))
}

// cutData returns data itself if nothing in it is too long, and otherwise a
// copy that is cut.
func (l SizeLimits) cutData(data NotificationData) (NotificationData, error) {
	if l.dataFits(data) {
		return data, nil
	}
	cut := make(NotificationData, len(data))
	var clashes []string
	for key, value := range data {
		if text, ok := value.(string); ok && hasMoreChars(text, l.DataValue) {
			value = firstChars(text, l.DataValue)
		}
		key = firstChars(key, l.DataKey)
		if _, taken := cut[key]; taken {
			clashes = append(clashes, key)
		}
		cut[key] = value
	}
	if clashes != nil {
		return nil, l.clashError(data, slices.Min(clashes))
	}
	return cut, nil
}

func (l SizeLimits) dataFits(data NotificationData) bool {
	for key, value := range data {
		if text, _ := value.(string); hasMoreChars(key, l.DataKey) || hasMoreChars(text, l.DataValue) {
			return false
		}
	}
	return true
}

// clashError reports that cutting turns several keys of data into cutKey. It names the first two, in sorted order.
func (l SizeLimits) clashError(data NotificationData, cutKey string) error {
	var keys []string
	for key := range data {
		if firstChars(key, l.DataKey) == cutKey {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return sizeFieldError("data", "keys %s and %s are the same when cut to %d characters.",
		quoteKey(keys[0]), quoteKey(keys[1]), l.DataKey)
}

func (l SizeLimits) checkPayload(n Notification) error {
	measure := l.MeasurePayload
	if measure == nil {
		measure = applePayloadSize
	}
	size, err := measure(n)
	switch {
	case err != nil:
		return fmt.Errorf("ratelimit: measuring the payload: %w", err)
	case size <= l.Payload:
		return nil
	case l.Payload%1024 == 0:
		return sizeError("payload", fmt.Sprintf("This notification is larger than %dKB.", l.Payload/1024))
	}
	return sizeError("payload", fmt.Sprintf("This notification is larger than %s bytes.", groupThousands(l.Payload)))
}

func applePayloadSize(n Notification) (int, error) {
	return push.ApplePayloadSize(push.Content{Contents: n.Contents, Headings: n.Headings, URL: n.URL, Buttons: n.Buttons, Data: n.Data})
}

func sizeError(field, message string) error {
	return &RequestError{Status: http.StatusUnprocessableEntity, Field: field, Message: message}
}

// sizeFieldError is a sizeError whose message starts with the field's name.
func sizeFieldError(field, format string, args ...any) error {
	return sizeError(field, field+" "+fmt.Sprintf(format, args...))
}

// firstChars returns s cut to at most n code points.
func firstChars(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for i := range s {
		if n == 0 {
			return s[:i]
		}
		n--
	}
	return s
}

func hasMoreChars(s string, n int) bool { return len(firstChars(s, n)) < len(s) }

// quoteKey quotes a JSON key from the client for an error message. It cuts a long key, to keep the message short.
func quoteKey(key string) string {
	const most = 200
	if hasMoreChars(key, most) {
		key = firstChars(key, most) + "…"
	}
	return strconv.Quote(key)
}

// groupThousands writes a number that is not negative as 1,200,000.
func groupThousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", groupThousands(n/1000), n%1000)
}
