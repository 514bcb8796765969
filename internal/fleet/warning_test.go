package fleet_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestTheWarningOutlastsTheContextOfItsCall(t *testing.T) {
	onRig(t, func(r *rig) {
		m := r.members(1, ratelimit.PerMonth(10), ratelimit.WarnAt(0.8))[0]
		m.passing(7, m.k)
		r.delay.Store(int64(10 * ms))
		ctx, cancel := context.WithTimeout(context.Background(), 5*ms)
		defer cancel()
		_, _ = m.limiter.Take(ctx, m.k)
		m.passing(2, m.k)
		assert.EqualValues(r, 1, r.events[ratelimit.EventNearLimit].Load())
	})
}

func TestAHeldCallThatGivesUpWarnsOnlyIfOthersKeepTheKeyAtTheMark(t *testing.T) {
	for others := range 2 {
		onRig(t, func(r *rig) {
			m := r.members(1, ratelimit.PerMonth(10), ratelimit.WarnAt(0.8))[0]
			slow := m.limiter.Bucket("slow", ratelimit.PerSecond(1)).For("k")
			m.take(slow)
			m.passing(7, m.k)
			ctx, cancel := context.WithCancel(context.Background())
			time.AfterFunc(100*ms, func() { m.passing(others, m.k); cancel() })
			_, err := m.limiter.Take(ctx, slow.HoldUpTo(time.Minute), m.k)
			require.ErrorIs(r, err, context.Canceled)
			assert.EqualValues(r, others, r.events[ratelimit.EventNearLimit].Load())
			m.passing(2, m.k)
			assert.EqualValues(r, 1, r.events[ratelimit.EventNearLimit].Load())
		})
	}
}

func TestAShareOfALimitWarnsInAnOutage(t *testing.T) {
	onRig(t, func(r *rig) {
		m := r.members(4, ratelimit.PerMonth(100), ratelimit.WarnAt(0.5))[0]
		r.down.Store(true)
		m.passing(12, m.k)
		assert.Zero(r, r.events[ratelimit.EventNearLimit].Load())
		m.passing(1, m.k) // the 13th of its 25
		assert.EqualValues(r, 1, r.events[ratelimit.EventNearLimit].Load())
	})
}
