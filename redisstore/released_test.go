package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
	"github.com/ratelimit/ratelimit/reuse"
)

// firstRelease is the commit that brought in format v1.
const firstRelease = "dccc132"

// startReleased builds testdata/released against that commit, and runs it on srv.
func startReleased(t *testing.T, srv *redistest.Server) (ask func(what string, n int) int) {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", firstRelease).Run() != nil {
		t.Skip("needs a checkout with the project's history")
	}
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", `git -C .. archive "$1" | tar -x -C "$2"; cp -R testdata/released "$2"; cd "$2/released"; go build -o server .`, "sh", firstRelease, dir)
	build.Env = append(os.Environ(), "GOWORK=off")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	old := exec.CommandContext(t.Context(), filepath.Join(dir, "released", "server"), srv.Addr)
	in, err := old.StdinPipe()
	require.NoError(t, err)
	out, err := old.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, old.Start())
	t.Cleanup(func() { _ = old.Wait() })
	return func(what string, n int) (result int) {
		fmt.Fprintln(in, what, n)
		_, err := fmt.Fscanln(out, &result)
		assert.NoError(t, err)
		return result
	}
}

func TestWhatTheFirstReleaseStoredIsReadWhole(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	old := startReleased(t, srv)
	store := redisstore.New(srv.Client(), patient, redisstore.WithSecret([]byte("pepper")))
	s := newServer(t, store, ratelimit.WithFailClosed())

	for name, limit := range map[string]ratelimit.Limit{"daily": ratelimit.PerDay(1000), "window": ratelimit.Per(1000, 366*24*time.Hour).FixedWindow()} {
		k := s.Bucket(name, limit).For("acme", "tv")
		old(name, 100)
		assert.Equal(t, 900, s.left(k), name)
		assert.Equal(t, 900, together(2, func(i int) int {
			if i == 0 {
				return old(name, 900)
			}
			return s.passing(900, k)
		}), "%s: servers of both releases share it", name)
	}

	batched := s.Bucket("batched", slowly(8000), ratelimit.Batched()).For("acme", "tv")
	passed := old("batched", 500) + s.passing(500, batched) + old("batched", 8000) + s.passing(8000, batched)
	assert.GreaterOrEqual(t, passed, 8000-8000/80)
	assert.LessOrEqual(t, passed, 8000+8000/40)

	old("lowered", 600)
	old("lower", 100)
	assert.Zero(t, old("lowered", 1))
	lowered := s.take(s.Bucket("lowered", ratelimit.PerDay(100)).For("acme", "tv"))
	assert.Equal(t, 600, lowered.Quotas()[0].Used)
	assert.InDelta(t, 12*time.Hour+864*time.Second, lowered.RetryAfter, float64(time.Minute), "the excess drains at the old rate")

	old("ip", 7)
	remaining := func(limit ratelimit.Limit) string {
		return send(ratelimit.PerIP(limit, ratelimit.WithStore(store))(http.NotFoundHandler()), http.MethodGet, "").Header().Get("RateLimit-Remaining")
	}
	assert.Equal(t, []string{"2", "1", "19"}, []string{remaining(ratelimit.PerDay(10)), remaining(ratelimit.PerDay(10)), remaining(ratelimit.PerDay(20))})

	old("ticket", 42)
	ticket, err := reuse.New[int](time.Minute, reuse.WithStore(store, "tickets")).Get(t.Context(), reuse.Key{"acme", "viewer"},
		func(context.Context) (int, time.Time, error) { return 1, time.Now().Add(time.Hour), nil })
	require.NoError(t, err)
	assert.Equal(t, 42, ticket)
}
