package recipes

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// An inProcessAPI is a RoundTripper that calls a handler, so that a test can run in fake time.
type inProcessAPI struct{ http.Handler }

func (api inProcessAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest(r.Method, r.URL.String(), r.Body))
	return w.Result(), nil
}

// postsToAPIWith returns a function that runs the recipe against an API with the given limit.
func postsToAPIWith(t *testing.T, limit ratelimit.Limit) func() error {
	t.Helper()
	c := newAPIClient()
	c.Transport.(*client.Transport).Base = inProcessAPI{ratelimit.PerIP(limit)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))}
	return func() error { return postToAPI(t.Context(), c, "http://api.test/send", "secret", []byte(`{}`)) }
}

func TestTheAPIClientWaitsAndRetriesAfterA429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		post, start := postsToAPIWith(t, ratelimit.PerMinute(2).WithBurst(1)), time.Now()
		require.NoError(t, post())
		require.NoError(t, post())
		assert.WithinRange(t, time.Now(), start.Add(30*time.Second), start.Add(31*time.Second))
	})
}

func TestTheAPIClientGivesUpOnAWaitOfOverAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		post, start := postsToAPIWith(t, ratelimit.PerHour(1)), time.Now()
		require.NoError(t, post())
		require.ErrorContains(t, post(), "the API answered 429")
		require.ErrorContains(t, post(), "not sent; try again in 1h")
		assert.Zero(t, time.Since(start))
	})
}
