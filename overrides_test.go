package ratelimit_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestAnOverrideThatMakesNoSenseIsAnError(t *testing.T) {
	b := ratelimit.New().Bucket("b", ratelimit.PerMinute(1))
	for words, err := range map[string]error{
		"is not set":     b.Override(t.Context(), "secret", ratelimit.Limit{}, time.Time{}),
		"another family": b.Override(t.Context(), "secret", ratelimit.AtOnce(1), time.Time{}),
		"has passed":     b.Override(t.Context(), "secret", ratelimit.Unlimited, time.Now().Add(-time.Second)),
		"1000 bytes":     b.Override(t.Context(), strings.Repeat("secret", 200), ratelimit.Unlimited, time.Time{}),
	} {
		require.ErrorContains(t, err, words)
		assert.NotContains(t, err.Error(), "secret")
	}
	assert.Equal(t, ratelimit.PerMinute(1), b.Limit("secret"))
}

func TestThereMayBeTenThousandOverridesInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := ratelimit.New().Bucket("b", ratelimit.PerMinute(1))
		set := func(key string, until time.Time) error {
			return b.Override(t.Context(), key, ratelimit.PerMinute(2), until)
		}
		require.NoError(t, set("brief", time.Now().Add(time.Hour)))
		for i := range 9999 {
			require.NoError(t, set(strconv.Itoa(i), time.Time{}))
		}
		require.ErrorContains(t, set("more", time.Time{}), "10000 stored overrides")
		require.NoError(t, set("7", time.Time{}), "it replaces one")
		time.Sleep(time.Hour)
		require.NoError(t, set("more", time.Time{}))
		all, err := b.StoredOverrides(t.Context())
		require.NoError(t, err)
		assert.Len(t, all, 10_000)
	})
}

func TestCheckSaysWhetherABucketCouldHaveLimitsAndChangesNothing(t *testing.T) {
	b := ratelimit.New().Bucket("b", ratelimit.Unlimited)
	require.NoError(t, b.Check(ratelimit.AtOnce(1), ratelimit.Unlimited))
	require.ErrorContains(t, b.Check(ratelimit.Unlimited, ratelimit.AtOnce(1), ratelimit.PerDay(1)), "not all of one family")
	require.NoError(t, b.SetLimit(ratelimit.PerDay(1)))
	require.ErrorContains(t, b.Check(ratelimit.AtOnce(1)), "another family")
	assert.Equal(t, ratelimit.Unlimited, b.DeclaredLimit())
}
