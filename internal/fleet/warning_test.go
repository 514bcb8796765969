package fleet_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

func TestOneCallInTheFleetRaisesTheWarning(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerMonth(100), ratelimit.PerDay(100).SlidingWindow(), ratelimit.AtOnce(100)} {
		onRig(t, func(r *rig) {
			all := r.members(5, limit, ratelimit.WarnAt(0.8))
			r.delay.Store(int64(ms))
			calls := func(n int) int64 {
				var calls sync.WaitGroup
				for i := range n {
					calls.Go(func() { all[i%5].take(all[i%5].k) })
				}
				calls.Wait()
				return r.events[ratelimit.EventNearLimit].Load()
			}
			assert.Equal(r, []int64{0, 1}, []int64{calls(70), calls(70)}, limit)
			time.Sleep(2 * time.Hour) // in which the places lapse
			sleepUntil(january)
			assert.Equal(r, []int64{1, 2, 2}, []int64{calls(79), calls(1), calls(50)}, limit)
		})
	}
}
