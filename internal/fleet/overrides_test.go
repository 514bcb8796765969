package fleet_test

import (
	"context"
	"encoding/hex"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func (m *member) override(key string, limit ratelimit.Limit, until time.Time) {
	require.NoError(m.rig, m.bucket.Override(m.rig.Context(), key, limit, until))
}

func TestAnOverrideAppliesOnEveryServerWithinFiveSeconds(t *testing.T) {
	for _, pause := range []time.Duration{10 * ms, 1900 * ms, 3900 * ms, time.Hour} {
		onRig(t, func(r *rig) {
			all := r.members(2, ratelimit.PerSecond(1000))
			r.delay.Store(int64(50 * ms))
			for count := 2000; count < 2005; count++ {
				all[0].override("k", ratelimit.PerSecond(count), time.Time{})
				for set := time.Now(); all[1].take(all[1].k).Limit().Count() != count; time.Sleep(pause) {
					require.Less(r, time.Since(set), 5*time.Second, "with a call every %v", pause)
				}
			}
		})
	}
}

func TestABusyServerReadsOnlyWhatHasChangedAndNoCallWaitsForThat(t *testing.T) {
	onRig(t, func(r *rig) {
		operator := r.members(1, ratelimit.PerSecond(1000))[0]
		for i := range 1000 {
			operator.override(strconv.Itoa(i), ratelimit.PerSecond(i), time.Time{})
		}
		var pages atomic.Int64
		b := r.serverOn(func(ctx context.Context, keys []string, change change) error {
			pages.Add(int64(strings.Count(strings.Join(keys, " "), "#overrides.")))
			return r.update(ctx, keys, change)
		}).Bucket("b", ratelimit.PerSecond(1000))
		r.delay.Store(int64(10 * ms))
		assert.False(r, b.Allow("0"))
		assert.EqualValues(r, 64, pages.Swap(0))

		calls := func() {
			for range 1000 {
				began := time.Now()
				require.True(r, b.Allow("k"))
				require.Equal(r, 10*ms, time.Since(began))
			}
		}
		calls()
		assert.Zero(r, pages.Load())
		operator.override("0", ratelimit.Unlimited, time.Time{})
		calls()
		assert.EqualValues(r, 1, pages.Load())
		assert.True(r, b.Allow("0"))
	})
}

func TestOverridesStayInForceThroughAnOutageAndCannotChange(t *testing.T) {
	onRig(t, func(r *rig) {
		m := r.members(1, ratelimit.PerMinute(1))[0]
		m.override("k", ratelimit.PerMinute(5), time.Time{})
		r.down.Store(true)
		time.Sleep(time.Hour)
		require.ErrorIs(r, m.bucket.RemoveOverride(r.Context(), "k"), ratelimit.ErrUnavailable)
		assert.Equal(r, 5, m.passing(10, m.k))
		listed, err := m.bucket.StoredOverrides(r.Context())
		require.ErrorIs(r, err, ratelimit.ErrUnavailable)
		assert.Len(r, listed, 1)
	})
}

func TestAnOverrideThatAServerCannotApplyIsLeftOutAndLogged(t *testing.T) {
	onRig(t, func(r *rig) {
		r.members(1, ratelimit.AtOnce(1))[0].override("secret", ratelimit.AtOnce(9), time.Time{})
		var log strings.Builder
		l := ratelimit.New(ratelimit.WithStore(&r.store), ratelimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		assert.Equal(r, 2, passing(5, l.Bucket("b", ratelimit.PerMinute(2)), "secret"))
		assert.Contains(r, log.String(), "cannot apply a stored override")
		assert.NotContains(r, log.String(), "secret")
	})
}

func TestServersAgreeOnWhatIsLeftAfterAnEviction(t *testing.T) {
	for evicted, want := range map[string]int{"#overrides": 9, "#overrides.29": 1} {
		onRig(t, func(r *rig) {
			old := r.members(1, ratelimit.PerSecond(1))[0]
			old.override("k", ratelimit.PerSecond(9), time.Time{})
			keys := []string{"v1:{6e34}" + evicted + ":6e340b9cffb37a989ca544e6bb780a2c"}
			require.NoError(r, r.store.Update(r.Context(), keys, func(time.Time, [][]byte) []ratelimit.Write {
				return []ratelimit.Write{{TTL: time.Millisecond}}
			}))
			all := append(r.members(1, ratelimit.PerSecond(1)), old)
			for range 2 {
				for _, m := range all {
					time.Sleep(5 * time.Second)
					m.take(m.k)
				}
			}
			assert.Equal(r, []int{want, want}, []int{all[0].bucket.Limit("k").Count(), old.bucket.Limit("k").Count()}, evicted)
		})
	}
}

// The bytes are as docs/internals/stored-format.md lays them out. Every later release must read them.
func TestTheStoredFormOfOverrides(t *testing.T) {
	const number = 62 // the page of "acme"
	keys := []string{"v1:{6e34}#overrides:6e340b9cffb37a989ca544e6bb780a2c", "v1:{6e34}#overrides.62:6e340b9cffb37a989ca544e6bb780a2c"}
	page := "01" + "023a62" + "0461636d65" + "05372f6d696e" + "0080c6a47e8d0300" // :b, acme, 7/min, until Unix second 1e9
	index := "01" + strings.Repeat("00", 12*number) + "0100000000000000" + "01000000" + strings.Repeat("00", 12*(63-number))
	store := func(r *rig, texts ...string) (found []string) {
		require.NoError(r, r.store.Update(r.Context(), keys, func(_ time.Time, values [][]byte) (writes []ratelimit.Write) {
			found = []string{hex.EncodeToString(values[0]), hex.EncodeToString(values[1])}
			for i, text := range texts {
				value, _ := hex.DecodeString(text)
				writes = append(writes, ratelimit.Write{Index: i, Value: value, TTL: time.Hour})
			}
			return writes
		}))
		return found
	}
	onRig(t, func(r *rig) {
		store(r, index, page)
		m := r.members(1, ratelimit.PerMinute(1))[0]
		assert.Equal(r, 7, passing(10, m.bucket, "acme"))
		m.override("acme", ratelimit.PerMinute(7), time.Unix(1e9, 0))
		written := store(r)
		assert.Equal(r, page, written[1])
		assert.Regexp(r, "^"+strings.Replace(index, "0100000000000000"+"01000000", ".{16}01000000", 1)+"$", written[0])

		store(r, index, "02")
		require.ErrorContains(r, m.bucket.Override(r.Context(), "acme", ratelimit.Unlimited, time.Time{}), "a later release")
		assert.Equal(r, "02", store(r)[1])
	})
}
