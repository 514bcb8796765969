package recipes

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
)

func TestServersOnEachStoreShareTheirCounts(t *testing.T) {
	file, secret := filepath.Join(t.TempDir(), "limits.db"), []byte(rand.Text())
	redisURL, databaseURL := servertest.Start(t, servertest.Redis, nil).URL(), servertest.StartPostgres(t).URL()
	for name, open := range map[string]func() (ratelimit.Store, error){
		"Redis":      func() (ratelimit.Store, error) { return redisStore(t.Context(), redisURL, secret) },
		"PostgreSQL": func() (ratelimit.Store, error) { return postgresStore(t.Context(), databaseURL, secret) },
		"SQLite":     func() (ratelimit.Store, error) { return sqliteStore(file) },
	} {
		var last *httptest.ResponseRecorder
		for range 2 {
			store, err := open()
			require.NoError(t, err)
			l := ratelimit.New(ratelimit.WithStore(store))
			last = answerTo(l.Middleware(l.Bucket("exports", ratelimit.PerDay(20)).By(acme))(okHandler), "GET /", "")
		}
		assert.Equal(t, "18", last.Header().Get("RateLimit-Remaining"), name)
	}
}

func TestOnlyTextsFailWhileTheStoreIsDown(t *testing.T) {
	store, err := sqliteStore(filepath.Join(t.TempDir(), "no such folder", "limits.db"))
	require.NoError(t, err)
	h := limitFleet(store, okHandler, acme)

	assert.Equal(t, http.StatusOK, answerTo(h, "GET /", "").Code)
	assert.Equal(t, http.StatusServiceUnavailable, answerTo(h, "POST /texts", "").Code)
}
