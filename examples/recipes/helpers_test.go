package recipes

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

var okHandler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func acme(*http.Request) string { return "acme" }

// frozen returns the option for a clock that stands still.
func frozen() ratelimit.Option { return ratelimit.WithClock(clock.NewMock()) }

// answerTo gives h a request such as "GET /", with headers such as "Accept: text/plain".
func answerTo(h http.Handler, line, body string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	r.RemoteAddr = "10.0.0.1:4000"
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// statuses makes n requests with no body, and counts the statuses of their answers.
func statuses(h http.Handler, n int, line string, headers ...string) map[int]int {
	counts := map[int]int{}
	for range n {
		counts[answerTo(h, line, "", headers...).Code]++
	}
	return counts
}

// upstreamAt returns the URL of a server that runs h until the test ends.
func upstreamAt(t *testing.T, h http.HandlerFunc) *url.URL {
	t.Helper()
	srv := httptest.NewServer(h)
	t.Cleanup(srv.Close)
	at, err := url.Parse(srv.URL)
	require.NoError(t, err)
	return at
}
