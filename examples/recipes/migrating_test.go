package recipes

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit"
)

func Example_migrating() {
	wouldRefuse, served := 0, 0
	l := ratelimit.New(ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventWouldRefuse {
			wouldRefuse++
		}
	}))
	old := func(next http.Handler) http.Handler { return next } // an old limiter that admits everything
	h := shadowOldLimiter(l, old, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))

	for range 120 {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	}
	fmt.Println(served, "served, and", wouldRefuse, "would be refused")
	// Output: 120 served, and 20 would be refused
}
