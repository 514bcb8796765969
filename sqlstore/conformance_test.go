package sqlstore_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// onTestClock is a store that shows a test's time. Its values outlive the test, however slowly that moves.
type onTestClock struct {
	ratelimit.Store
	now func() time.Time
}

func (s *onTestClock) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	return s.Store.Update(ctx, keys, func(_ time.Time, values [][]byte) []ratelimit.Write {
		writes := change(s.now(), values)
		for i := range writes {
			writes[i].TTL += 10 * time.Minute
		}
		return writes
	})
}

func TestTheStoreConforms(t *testing.T) {
	onBoth(t, func(t *testing.T, at target) {
		// Waiting for the disk would only slow the suite down.
		at.source += map[string]string{"pgx": "&synchronous_commit=off", "sqlite": "?_pragma=synchronous(off)"}[at.driver]
		conformance.Run(t, conformance.Subject{Resolution: time.Microsecond, Fresh: func(t conformance.T, now func() time.Time) []ratelimit.Option {
			db, err := sql.Open(at.driver, at.source)
			require.NoError(t, err)
			t.Cleanup(func() {
				time.Sleep(time.Minute) // fake, for the store's goroutines to end
				_ = db.Close()
			})
			store := at.newStore(db, patient, sqlstore.WithPrefix(strconv.FormatUint(rand.Uint64(), 36)))
			return []ratelimit.Option{ratelimit.WithStore(&onTestClock{store, now}), ratelimit.WithFailClosed()}
		}})
	})
}
