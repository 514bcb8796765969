package ratelimit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/forwarded"
	"github.com/ratelimit/ratelimit/internal/push"
)

// Handler returns a handler that decodes each request's body as a [Notification], applies the limits, and calls
// next if the notification passes. It answers 422 if a limit is broken, and 400 if the body is not a
// notification in JSON and UTF-8. Handler panics if a limit is out of range.
//
// The next handler gets the checked notification from [NotificationFrom]. It can also read the body, but that
// is as the client sent it: its data has not been cut.
//
// GET, HEAD, OPTIONS and TRACE requests pass unchecked, and so do requests with no body. A body may be up to
// 1 MiB. Inside [Enforcer.Handler], the policy's MaxBodyBytes applies instead.
func (l SizeLimits) Handler(next http.Handler) http.Handler {
	if err := l.validate(); err != nil {
		panic(err.Error())
	}
	bodies := &bodyReader{limit: push.MaxBodyBytes, reuseBuffered: true}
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
	if !utf8.Valid(body) { // encoding/json would silently replace the invalid bytes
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

// NotificationFrom returns the notification that [SizeLimits.Handler] checked for the request with this context.
// Its data has been cut to the limits. NotificationFrom reports false if that handler checked none, as for a GET
// or a request with no body.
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
