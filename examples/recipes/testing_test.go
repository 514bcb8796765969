package recipes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/ratelimit/ratelimit"
)

// newServer stands for your own code. It passes options on to the limiter, so that a test can add some.
func newServer(opts ...ratelimit.Option) http.Handler {
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	return ratelimit.PerIP(ratelimit.PerMinute(60), opts...)(hello)
}

func get(h http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w
}

func TestThe61stRequestIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // in here, time passes only when the test sleeps
		h := newServer()
		for i := range 60 {
			if w := get(h); w.Code != http.StatusOK {
				t.Fatalf("request %d got %d, want 200", i+1, w.Code)
			}
		}
		if w := get(h); w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") != "1" {
			t.Fatalf("got %d with Retry-After %q, want 429 with 1", w.Code, w.Header().Get("Retry-After"))
		}

		time.Sleep(time.Second) // returns at once
		if w := get(h); w.Code != http.StatusOK {
			t.Fatalf("after a second got %d, want 200", w.Code)
		}
	})
}

func TestATokenComesBackEachSecond(t *testing.T) {
	mock := clock.NewMock()
	h := newServer(ratelimit.WithClock(mock))
	for range 60 {
		get(h)
	}

	mock.Add(5 * time.Second)
	if left := get(h).Header().Get("RateLimit-Remaining"); left != "4" {
		t.Fatalf("%s tokens are left, want 4", left)
	}
}
