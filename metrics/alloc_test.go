//go:build !race

// The race detector makes a sync.Pool drop values at random, so allocations are
// counted only without it.

package metrics_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/metrics"
)

func TestMetricsAddNoAllocation(t *testing.T) {
	for _, o := range outcomes {
		for _, n := range []int{1, 3, 20} {
			off := testing.AllocsPerRun(100, middlewareCall(n, o.limit))
			on := testing.AllocsPerRun(100, middlewareCall(n, o.limit, metrics.Register(newRegistry())))
			assert.Equal(t, int(off), int(on), "%s, %d buckets", o.name, n)
		}
	}
}
