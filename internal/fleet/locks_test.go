package fleet_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestEveryServerSeesALockoutThatDoublesOnceForEachBreach(t *testing.T) {
	for _, limit := range []ratelimit.Limit{ratelimit.PerSecond(2), ratelimit.PerSecond(2).SlidingWindow()} {
		onRig(t, func(r *rig) {
			all := r.members(5, limit, ratelimit.Lockout(time.Minute, 5*time.Minute))
			for _, minutes := range []time.Duration{1, 2, 4, 5, 5} {
				var calls sync.WaitGroup
				var mu sync.Mutex
				reasons := map[ratelimit.Reason]int{}
				for i := range 50 {
					calls.Go(func() {
						d := all[i%5].take(all[i%5].k)
						mu.Lock()
						defer mu.Unlock()
						reasons[d.Reason]++
					})
				}
				calls.Wait()
				assert.Equal(r, map[ratelimit.Reason]int{0: 2, ratelimit.Exhausted: 1, ratelimit.LockedOut: 47}, reasons)
				time.Sleep(minutes*time.Minute - ms)
				for _, m := range all {
					assert.Zero(r, m.passing(5, m.k))
					assert.Equal(r, ms, m.take(m.k).RetryAfter)
				}
				time.Sleep(ms)
			}
		})
	}
}

func TestAResetOnOneServerEndsALockoutOnAll(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.PerSecond(1), ratelimit.Lockout(time.Minute, time.Hour))
		a, b := all[0], all[1]
		assert.Equal(r, 1, a.passing(10, a.k))
		require.NoError(r, b.limiter.Reset(r.Context(), b.k))
		time.Sleep(100 * ms) // for as long, a remembers its refusal
		assert.True(r, a.take(a.k).Allowed)
		assert.Equal(r, time.Minute, a.take(a.k).RetryAfter)
	})
}

func TestARefusalByAShareIsNoBreach(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.PerHour(10).SlidingWindow(), ratelimit.Lockout(day, day))
		a, b := all[0], all[1]
		r.down.Store(true)
		assert.Equal(r, 5, a.passing(20, a.k))
		assert.Equal(r, ratelimit.Exhausted, a.take(a.k).Reason)
		r.mend()
		assert.Equal(r, 5, b.passing(5, b.k))
	})
}

func TestALockoutHoldsThroughAnOutageAndOneThatBeganThereIsStored(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(3, ratelimit.PerSecond(1), ratelimit.Lockout(time.Minute, time.Hour))
		a, b, c := all[0], all[1], all[2]
		a.passing(2, a.k)
		b.take(b.k)
		r.down.Store(true)
		time.Sleep(20 * time.Second)
		assert.Equal(r, 40*time.Second, b.take(b.k).RetryAfter)
		time.Sleep(40 * time.Second)
		assert.Equal(r, []int{1, 1}, []int{a.passing(5, a.k), b.passing(5, b.k)})
		r.mend()
		d := c.take(c.k)
		assert.Equal(r, ratelimit.LockedOut, d.Reason)
		assert.Equal(r, 119*time.Second, d.RetryAfter, "two servers that each saw a second breach have made one")
		time.Sleep(d.RetryAfter)
		c.take(c.k)
		assert.Equal(r, 4*time.Minute, c.take(c.k).RetryAfter)
	})
}

func TestABreachFromAnOutageDoesNotForgiveThoseInTheStore(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.PerSecond(1), ratelimit.Lockout(time.Minute, time.Hour))
		a, b := all[0], all[1]
		breach := func(m *member) time.Duration { m.take(m.k); return m.take(m.k).RetryAfter }
		a.cutOff.Store(true)
		time.Sleep(breach(b))
		assert.Equal(r, []time.Duration{time.Minute, 2 * time.Minute}, []time.Duration{breach(a), breach(b)})
		a.cutOff.Store(false)
		time.Sleep(2 * time.Minute)
		assert.Equal(r, 4*time.Minute, breach(b))
	})
}
