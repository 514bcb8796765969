package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

// A script raises one customer's limit for a day, through the page's JSON.
func ExampleHandler_json() {
	l := ratelimit.New()
	l.Bucket("month", ratelimit.PerMonth(10_000))
	page := admin.Handler(l, func(*http.Request) bool { return true }) // a real server checks who is asking

	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(
		`{"action": "override", "bucket": "month", "key": "acme", "limit": "50000/month", "for": "24h"}`))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json")
	w := httptest.NewRecorder()
	page.ServeHTTP(w, r)

	var answer struct {
		Key struct{ Quota ratelimit.Quota }
	}
	if err := json.Unmarshal(w.Body.Bytes(), &answer); err != nil {
		fmt.Println(err)
	}
	fmt.Println(answer.Key.Quota.Limit, answer.Key.Quota.Remaining)
	// Output: 50000/month 50000
}
