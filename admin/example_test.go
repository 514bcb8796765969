package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

// mountAdmin serves the admin page at /admin/limits/ to the requests for which isStaff returns true.
func mountAdmin(mux *http.ServeMux, l *ratelimit.Limiter, isStaff func(*http.Request) bool, listed ...*ratelimit.Bucket) {
	page := admin.Handler(l, isStaff, listed...)
	mux.Handle("/admin/limits/", http.StripPrefix("/admin/limits", page))
}

// Only staff may see the page.
func Example() {
	l := ratelimit.New()
	month := l.Bucket("month", ratelimit.PerMonth(10_000))

	type staffKey struct{} // your login middleware would set this
	isStaff := func(r *http.Request) bool { return r.Context().Value(staffKey{}) != nil }
	mux := http.NewServeMux()
	mountAdmin(mux, l, isStaff, month)

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/admin/limits/", nil))
	fmt.Println(w.Code)
	// Output: 403
}
