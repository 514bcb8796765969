package ratelimit_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ratelimit/ratelimit"
)

func ExampleSizeLimits_Handler() {
	send := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, ok := ratelimit.NotificationFrom(r.Context()); ok {
			fmt.Fprint(w, "sending ", n.Contents["en"])
		}
	})
	h := ratelimit.DefaultSizeLimits().Handler(send)

	for _, body := range []string{`{"contents": {"en": "Shipped"}}`, `{"buttons": ["Yes", "No"]}`} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/api/v1/notifications", strings.NewReader(body)))
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// 200 sending Shipped
	// 422 {"message":"Send one button."}
}

// The middleware checks the Devices limit only if it is given a way to count devices.
func ExampleSizeLimits_Handler_countDevices() {
	devicesIn := map[string]int{"All": 1_200_000}

	limits := ratelimit.DefaultSizeLimits()
	limits.CountDevices = func(_ *http.Request, n ratelimit.Notification) (int, error) {
		devices := 0
		for _, segment := range n.IncludedSegments {
			devices += devicesIn[segment]
		}
		return devices, nil
	}

	body := strings.NewReader(`{"included_segments": ["All"]}`)
	w := httptest.NewRecorder()
	limits.Handler(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/api/v1/notifications", body))
	fmt.Println(w.Code, w.Body)
	// Output: 422 {"message":"This send reaches 1,200,000 devices. One send reaches at most 1,000,000."}
}

func ExampleSizeLimits_Apply() {
	handler := func(w http.ResponseWriter, r *http.Request) {
		var n ratelimit.Notification
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&n); err != nil {
			http.Error(w, "The body is not a notification.", http.StatusBadRequest)
			return
		}
		if err := ratelimit.DefaultSizeLimits().Apply(&n); err != nil {
			ratelimit.WriteError(w, r, err)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}

	body := strings.NewReader(`{"contents": {"en": "Shipped"}, "throttle_rate_per_minute": 1.5}`)
	w := httptest.NewRecorder()
	handler(w, httptest.NewRequest(http.MethodPost, "/api/v1/notifications", body))
	fmt.Println(w.Code, w.Body)
	// Output: 422 {"message":"throttle_rate_per_minute is a whole number from 1 to 100000."}
}

func ExampleSizeLimits() {
	limits := ratelimit.DefaultSizeLimits()
	limits.Devices = 50_000
	limits.Buttons = 3
	limits.DataValue = 5 // short, to show the cut

	n := ratelimit.Notification{Data: map[string]any{"city": "Zürich", "order": 1234567}}
	fmt.Println(limits.Apply(&n), n.Data)

	n.Devices = 62_500
	fmt.Println(limits.Apply(&n))
	// Output:
	// <nil> map[city:Züric order:1234567]
	// This send reaches 62,500 devices. One send reaches at most 50,000.
}

func ExampleSizeLimits_ownPayload() {
	limits := ratelimit.DefaultSizeLimits()
	limits.MeasurePayload = func(n ratelimit.Notification) (int, error) {
		payload, err := json.Marshal(map[string]any{"text": n.Contents["en"], "extra": n.Data})
		return len(payload), err
	}

	// json.Marshal writes each & as six bytes.
	n := ratelimit.Notification{Contents: map[string]string{"en": strings.Repeat("&", 700)}}
	fmt.Println(limits.Apply(&n))
	// Output: This notification is larger than 4KB.
}

// An API with other field names copies its request into a Notification.
func ExampleNotification() {
	decode := func(body []byte) (ratelimit.Notification, error) {
		var request struct {
			Text  string                     `json:"text"`
			Pace  ratelimit.Throttle         `json:"pace"`
			Extra ratelimit.NotificationData `json:"extra"`
		}
		if err := json.Unmarshal(body, &request); err != nil {
			return ratelimit.Notification{}, err
		}
		n := ratelimit.Notification{
			Contents: map[string]string{"en": request.Text},
			Throttle: request.Pace,
			Data:     request.Extra,
		}
		err := ratelimit.DefaultSizeLimits().Apply(&n)
		return n, err
	}

	n, err := decode([]byte(`{"text": "Shipped", "pace": 6e1, "extra": {"order": 9007199254740993}}`))
	fmt.Println(err, int(n.Throttle), n.Data)
	// Output: <nil> 60 map[order:9007199254740993]
}
