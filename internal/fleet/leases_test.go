package fleet_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

func TestALeaseIsRenewedWhileItsCallLasts(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.AtOnce(3))
		a, b := all[0], all[1]
		d := a.take(a.k.Cost(3))
		a.refund(d, a.k)
		for range 600 {
			time.Sleep(time.Second)
			require.Equal(r, 2, b.used(b.k))
		}
		a.release(d)
		assert.Equal(r, 3, b.passing(4, b.k))
	})
}

func TestAPlaceThatIsNeverReleasedLapsesOnEveryServer(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.AtOnce(1), ratelimit.LapseAfter(time.Minute))
		all[0].take(all[0].k)
		time.Sleep(time.Minute - ms)
		assert.Equal(r, 1, all[1].used(all[1].k))
		time.Sleep(ms)
		assert.Zero(r, all[1].used(all[1].k))
	})
}

func TestThePlacesOfAServerThatIsCutOffAreFreeWithin30Seconds(t *testing.T) {
	for _, after := range []time.Duration{0, 7*time.Second - ms, 7*time.Second + ms, time.Minute} {
		onRig(t, func(r *rig) {
			all := r.members(2, ratelimit.AtOnce(2))
			a, b := all[0], all[1]
			d := a.take(a.k.Cost(2))
			time.Sleep(after)
			a.cutOff.Store(true)
			time.Sleep(18 * time.Second)
			assert.Equal(r, 2, b.used(b.k), "a lease outlasts two renewals that fail")
			time.Sleep(12 * time.Second)
			assert.Equal(r, 2, b.passing(3, b.k))

			a.cutOff.Store(false)
			time.Sleep(time.Second)
			assert.Equal(r, 4, b.used(b.k), "its call is still under way")
			a.release(d)
			assert.Equal(r, 2, b.used(b.k))
		})
	}
}

func TestTheStoreLearnsOfEachReleaseAroundAnOutage(t *testing.T) {
	for name, begin := range map[string]func(*rig){
		"refused": func(r *rig) { r.down.Store(true) },
		"silent":  func(r *rig) { r.mute.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				all := r.members(2, ratelimit.AtOnce(15))
				a, b := all[0], all[1]
				before := [...]ratelimit.Decision{a.take(a.k.Cost(1)), a.take(a.k.Cost(2))}
				begin(r)
				during := [...]ratelimit.Decision{a.take(a.k.Cost(4)), a.take(a.k.Cost(8))}
				assert.False(r, a.take(a.k).Allowed)
				a.release(before[0])
				a.release(during[0])
				assert.Equal(r, 10, a.used(a.k))
				r.mend()
				assert.Equal(r, 10, b.used(b.k))
				a.release(during[1])
				assert.Equal(r, 2, b.used(b.k))
				a.release(before[1])
				time.Sleep(10 * time.Second)
				assert.Zero(r, b.used(b.k))
			})
		})
	}
}

func TestAResetFreesThePlacesOfEveryServerForGood(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.AtOnce(2))
		a, b := all[0], all[1]
		old := a.take(a.k.Cost(2))
		require.NoError(r, b.limiter.Reset(r.Context(), b.k))
		time.Sleep(ms)
		assert.True(r, a.take(a.k).Allowed)
		time.Sleep(time.Minute)
		assert.Equal(r, 1, b.used(b.k))
		a.release(old)
		assert.Equal(r, 1, b.used(b.k))
	})
}

// A gauge counts the calls that are under way.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
}

// work makes a call that waits for a place, and keeps it for the given time.
func (m *member) work(g *gauge, lasts time.Duration) {
	d := m.take(m.k.HoldUpTo(time.Hour))
	assert.True(m.rig, d.Allowed)
	g.add(1)
	time.Sleep(lasts)
	g.add(-1)
	m.release(d)
}

func TestHeldCallsOnSeveralServersGetPlacesInTurn(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(4, ratelimit.AtOnce(2))
		r.delay.Store(int64(ms))
		var calls sync.WaitGroup
		var g gauge
		var done [4]atomic.Int64
		for i, m := range all {
			for range []int{100, 10, 10, 10}[i] {
				calls.Go(func() {
					m.work(&g, 100*ms)
					if done[i].Add(1) == 10 && i > 0 {
						assert.LessOrEqual(r, done[0].Load(), int64(20), "the busy server has not crowded this one out")
					}
				})
			}
		}
		calls.Wait()
		assert.Equal(r, 2, g.most)
		assert.Zero(r, all[0].used(all[0].k))
	})
}

func TestAHeldCallThatGivesUpKeepsNoPlaceFromAnotherServer(t *testing.T) {
	for name, c := range map[string]struct{ hold, cancel time.Duration }{
		"its hold ends":   {100 * ms, time.Hour},
		"it is cancelled": {time.Hour, 100 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				all := r.members(2, ratelimit.AtOnce(1))
				a, b := all[0], all[1]
				first := a.take(a.k)
				ctx, cancel := context.WithCancel(r.Context())
				defer time.AfterFunc(c.cancel, cancel).Stop()
				d, _ := b.limiter.Take(ctx, b.k.HoldUpTo(c.hold))
				assert.False(r, d.Allowed)
				a.release(first)
				assert.True(r, a.take(a.k).Allowed)
			})
		})
	}
}

func TestARefusalOfAPlaceIsNeverRemembered(t *testing.T) {
	onRig(t, func(r *rig) {
		all := r.members(2, ratelimit.AtOnce(1))
		a, b := all[0], all[1]
		d := a.take(a.k)
		assert.Zero(r, b.passing(20, b.k))
		a.release(d)
		assert.True(r, b.take(b.k).Allowed)
	})
}

func TestAServerWithNoPlacesToRenewGoesQuiet(t *testing.T) {
	for name, use := range map[string]func(*member){
		"after a release": func(m *member) {
			d := m.take(m.k)
			time.Sleep(time.Minute)
			m.release(d)
		},
		"after a reset": func(m *member) {
			m.take(m.k)
			assert.NoError(m.rig, m.limiter.Reset(m.rig.Context(), m.k))
		},
		"after a hold has ended": func(m *member) {
			d := m.take(m.k)
			m.take(m.k.HoldUpTo(time.Second))
			m.release(d)
		},
		"in an outage": func(m *member) {
			m.rig.down.Store(true)
			m.release(m.take(m.k))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(r *rig) {
				before := goroutinesInBubbles()
				use(r.members(1, ratelimit.AtOnce(1))[0])
				time.Sleep(time.Second)
				assert.Equal(r, before, goroutinesInBubbles())
				tries := r.tries.Load()
				time.Sleep(time.Hour)
				assert.Equal(r, tries, r.tries.Load())
			})
		})
	}
}

func goroutinesInBubbles() int {
	synctest.Wait()
	stacks := make([]byte, 1<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "synctest bubble")
}

func TestThePlacesOfAnOutageAreStoredBeforeTheirKeysNextCall(t *testing.T) {
	onRig(t, func(r *rig) {
		m := r.members(1, ratelimit.AtOnce(1))[0]
		round := func() (passed int64) {
			var calls sync.WaitGroup
			var count atomic.Int64
			for key := range 1000 {
				calls.Go(func() { count.Add(int64(m.passing(1, m.bucket.For(strconv.Itoa(key))))) })
			}
			calls.Wait()
			return count.Load()
		}
		r.down.Store(true)
		assert.EqualValues(r, 1000, round())
		r.delay.Store(int64(10 * ms))
		r.down.Store(false)
		for r.events[ratelimit.EventStoreUp].Load() == 0 {
			time.Sleep(ms)
		}
		assert.Zero(r, round())
	})
}

func TestARenewalThatARefundOvertakesLeavesThePlaceFree(t *testing.T) {
	for i := range 8 { // the refund can overtake only if its first key has another lane
		onRig(t, func(r *rig) {
			all := r.members(2, ratelimit.AtOnce(1))
			a, b := all[0], all[1]
			other := a.limiter.Bucket("other", ratelimit.PerDay(9)).For(strconv.Itoa(i))
			d, err := a.limiter.Take(r.Context(), other, a.k)
			require.NoError(r, err)
			time.Sleep(7*time.Second - ms)
			r.delay.Store(int64(400 * ms))
			time.Sleep(2 * ms) // the renewal is on its way
			r.delay.Store(0)
			require.NoError(r, a.limiter.Refund(r.Context(), d, other, a.k))
			time.Sleep(time.Second)
			assert.Zero(r, b.used(b.k))
		})
	}
}

func TestOfHeldCallsThatArriveTogetherOnlyTheFirstIsListed(t *testing.T) {
	onRig(t, func(r *rig) {
		var longest atomic.Int64
		l := r.serverOn(func(ctx context.Context, keys []string, write change) error {
			return r.update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
				for i, key := range keys {
					if strings.Contains(key, "}=") {
						longest.Store(max(longest.Load(), int64(len(values[i]))))
					}
				}
				return write(now, values)
			})
		})
		place := l.Bucket("b", ratelimit.AtOnce(1)).For("k")
		first, err := l.Take(r.Context(), place)
		require.NoError(r, err)
		r.delay.Store(int64(ms))
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { _, _ = l.Take(r.Context(), place.HoldUpTo(100*ms)) })
		}
		wg.Wait()
		require.NoError(r, l.Release(r.Context(), first))
		assert.EqualValues(r, 9+2*24, longest.Load(), "a head, the lease of the call in flight, and one that waits")
	})
}
