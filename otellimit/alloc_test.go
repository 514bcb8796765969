//go:build !race

// The race detector makes a sync.Pool drop values at random, so allocations are
// counted only without it.

package otellimit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

func TestMetricsAddNoAllocation(t *testing.T) {
	for _, o := range outcomes {
		for _, n := range []int{1, 3, 20} {
			off := testing.AllocsPerRun(100, middlewareCall(n, o.limit))
			on := testing.AllocsPerRun(100, middlewareCall(n, o.limit, newSDK().option()))
			assert.Equal(t, int(off), int(on), "%s, %d buckets", o.name, n)
		}
	}
}

func TestTimingTheStoreAddsNoAllocation(t *testing.T) {
	limit := ratelimit.PerDay(1e9)
	off := testing.AllocsPerRun(100, middlewareCall(1, limit, ratelimit.WithStore(&fakestore.Store{})))
	on := testing.AllocsPerRun(100, middlewareCall(1, limit, ratelimit.WithStore(&fakestore.Store{}), newSDK().option()))
	assert.Equal(t, int(off), int(on))
}
