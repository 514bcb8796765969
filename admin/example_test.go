package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

func ExampleHandler() {
	mux := http.NewServeMux()
	isStaff := func(r *http.Request) bool { return r.Context().Value(staffKey{}) != nil } // your own check of a login

	l := ratelimit.New()
	month := l.Bucket("month", ratelimit.PerMonth(10_000))
	mux.Handle("/admin/limits/", http.StripPrefix("/admin/limits", admin.Handler(l, isStaff, month)))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/admin/limits/", nil))
	fmt.Println(w.Code)
	// Output: 403
}

type staffKey struct{}
