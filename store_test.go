package ratelimit_test

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/reuse"
)

// useEveryKind has a new server read and write every kind of stored value, and checks what it is told.
func useEveryKind(t *testing.T, store ratelimit.Store) {
	t.Helper()
	ctx := t.Context()
	l := ratelimit.New(ratelimit.WithStore(store), ratelimit.WithLogger(slog.New(slog.DiscardHandler)), ratelimit.WithFailClosed())
	buckets := []*ratelimit.Bucket{
		l.Bucket("continuous", ratelimit.PerHour(7), ratelimit.InOutage(ratelimit.OutageSplit)),
		l.Bucket("fixed", ratelimit.PerHour(7).FixedWindow()),
		l.Bucket("calendar", ratelimit.PerMonth(7), ratelimit.WarnAt(0.5)),
		l.Bucket("sliding", ratelimit.PerHour(7).SlidingWindow()),
		l.Bucket("places", ratelimit.AtOnce(7), ratelimit.LapseAfter(time.Minute)),
		l.Bucket("lockout", ratelimit.PerHour(3), ratelimit.Lockout(time.Minute, time.Hour)),
		l.Bucket("batched", ratelimit.PerHour(1000), ratelimit.Batched()),
	}
	page := admin.Handler(l, func(*http.Request) bool { return true }, buckets...)
	for _, b := range buckets {
		for range 2 {
			d, err := l.Take(ctx, b.For("k").Cost(2))
			require.NoError(t, err)
			require.True(t, 0 <= d.Remaining && d.Remaining <= d.Limit().Burst() && d.Reset >= 0, "%+v", d)
			require.True(t, d.Allowed || d.RetryAfter > 0, "%+v", d)
			require.NoError(t, l.Refund(ctx, d, b.For("k")))
		}
		require.NoError(t, l.Reset(ctx, b.For("other")))
	}
	_ = buckets[0].Override(ctx, "vip", ratelimit.PerDay(9), time.Time{}) // it refuses to overwrite damaged overrides
	_, err := reuse.New[int](0, reuse.WithStore(store, "tickets")).Get(ctx, reuse.Key{"k"}, func(context.Context) (int, time.Time, error) {
		return 1, time.Now().Add(time.Hour), nil
	})
	require.NoError(t, err)
	time.Sleep(10 * time.Second) // for the admin page to post its figures
	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, w.Code)
}

// FuzzStoredValues damages one of the values that a server has stored, and has another go on from them.
func FuzzStoredValues(f *testing.F) {
	for which := range uint8(20) {
		f.Add(which, uint16(0), []byte{}, int8(-1))
		f.Add(which, uint16(9), []byte{0xff, 0x01}, int8(0))
		f.Add(which, uint16(3), []byte{0x10}, int8(24))
	}
	f.Fuzz(func(t *testing.T, which uint8, at uint16, flips []byte, growth int8) {
		synctest.Test(t, func(t *testing.T) {
			var values fakestore.Store
			var mu sync.Mutex
			written := map[string]bool{}
			store := fakestore.Func(func(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
				return values.Update(ctx, keys, func(now time.Time, old [][]byte) []ratelimit.Write {
					writes := change(now, old)
					mu.Lock()
					defer mu.Unlock()
					for _, w := range writes {
						written[keys[w.Index]] = true
					}
					return writes
				})
			})
			useEveryKind(t, store)

			mu.Lock()
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(written)), func(name string) bool { return strings.Contains(name, "#trip") })
			mu.Unlock()
			require.NoError(t, values.Update(t.Context(), names[int(which)%len(names):][:1], func(_ time.Time, old [][]byte) []ratelimit.Write {
				damaged := make([]byte, max(len(old[0])+int(growth), 1))
				copy(damaged, old[0])
				for i, flip := range flips {
					damaged[(int(at)+i)%len(damaged)] ^= flip
				}
				return []ratelimit.Write{{Value: damaged, TTL: time.Hour}}
			}))
			useEveryKind(t, store)
			time.Sleep(time.Hour) // until the servers have nothing left to renew or post
		})
	})
}
