package conformance

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

// seed fixes the seed of every property, unless -rapid.seed gives another.
var seed = sync.OnceValue(func() error {
	if flag.Lookup("rapid.seed").Value.String() != "0" {
		return nil
	}
	return flag.Set("rapid.seed", "1")
})

// Check runs a property with a fixed seed.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	require.NoError(t, seed())
	rapid.Check(t, property)
}

// checkInBubbles runs each case of a property in a bubble of its own.
func checkInBubbles(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
}

// Limits generates valid limits of every size, with periods of whole microseconds.
var Limits = rapid.Custom(func(t *rapid.T) ratelimit.Limit {
	most := rapid.SampledFrom([]int{3, 20, 11_000, min(1e12, math.MaxInt)}).Draw(t, "most")
	period := rapid.OneOf(
		rapid.SampledFrom([]time.Duration{ms, sec, time.Minute, time.Hour, day, 366 * day}),
		rapid.Map(rapid.Int64Range(1000, 100e6), func(us int64) time.Duration { return time.Duration(us) * time.Microsecond }),
	).Draw(t, "period")
	limit := ratelimit.Per(rapid.IntRange(1, most).Draw(t, "count"), period)
	if rapid.Bool().Draw(t, "own burst") {
		limit = limit.WithBurst(rapid.IntRange(1, most).Draw(t, "burst"))
	}
	if rapid.IntRange(0, 2).Draw(t, "refill") == 0 {
		limit = limit.FixedWindow()
	}
	return limit
}).Filter(func(l ratelimit.Limit) bool {
	_, err := l.MarshalText()
	return err == nil && float64(l.Burst())/float64(l.Count())*float64(l.Period()) < float64(2*year)
})

// A limitPair generates the limits of two buckets.
type limitPair [2]*rapid.Generator[ratelimit.Limit]

// A kind says what the two buckets of a history are like.
type kind struct {
	name    string
	steps   int // the most of a history that two stores are compared on
	limits  limitPair
	plans   bool // whether draws bring their limits, none of which refills continuously
	lockout bool // whether the second bucket locks keys out
}

var (
	calendarLimits = rapid.Custom(func(t *rapid.T) ratelimit.Limit { return anyLimitIn(t, anyCalendar(t, anyUnit(t))) })
	placeLimits    = rapid.Map(rapid.IntRange(1, 6), ratelimit.AtOnce)

	refillingKind = kind{name: "refilling", steps: 60, limits: limitPair{Limits, Limits}}
	calendarKind  = kind{name: "calendar", steps: 20, limits: limitPair{calendarLimits, calendarLimits}, plans: true}
	mixedKind     = kind{name: "mixed", steps: 20, limits: limitPair{calendarLimits, rapid.OneOf(calendarLimits, Limits)}}
	slidingKind   = kind{name: "sliding", steps: 20, limits: limitPair{slidingLimits, slidingLimits}, plans: true}
	placesKind    = kind{name: "places", steps: 20, limits: limitPair{slidingLimits, placeLimits}, plans: true}
	lockoutKind   = kind{name: "lockout", steps: 20, limits: limitPair{Limits, slidingLimits}, lockout: true}
)

// A history is random calls on two buckets, made alike in each of its worlds.
type history struct {
	*rapid.T
	kind    kind
	worlds  []*world
	buckets [][2]*ratelimit.Bucket // of each world
	limits  [2]ratelimit.Limit
	holds   bool          // whether draws may wait
	alone   bool          // whether only one call may wait at a time
	longest time.Duration // of a pause
}

func newHistory(t *rapid.T, k kind, holds bool, subjects ...Subject) *history {
	h := &history{T: t, kind: k, holds: holds, longest: 30 * day, limits: [2]ratelimit.Limit{k.limits[0].Draw(t, "a"), k.limits[1].Draw(t, "b")}}
	var opts, second []ratelimit.BucketOption
	if k.lockout {
		second = append(second, ratelimit.Lockout(h.period(1)/2+ms, 3*h.period(1)))
	}
	if h.inFlight(1) {
		second, h.longest = append(second, ratelimit.LapseAfter(30*sec)), 20*sec
	}
	if rapid.Bool().Draw(t, "count refused") {
		opts = append(opts, ratelimit.CountRefused())
	}
	offset := time.Duration(rapid.Int64Range(0, 60e6).Draw(t, "offset")) * time.Microsecond
	for _, s := range subjects {
		if s.Restless {
			h.longest = 7 * sec
		}
		w := newWorld(t, s)
		w.wait(offset)
		h.worlds = append(h.worlds, w)
		h.buckets = append(h.buckets, [2]*ratelimit.Bucket{w.Bucket("a", h.limits[0], opts...), w.Bucket("b", h.limits[1], second...)})
	}
	return h
}

func (h *history) inFlight(b int) bool { return h.limits[b].Period() == 0 }

// period returns the scale of the pauses and holds for a bucket.
func (h *history) period(b int) time.Duration { return cmp.Or(h.limits[b].Period(), 20*sec) }

// draws returns up to n random draws, for each world.
func (h *history) draws(n int) [][]ratelimit.Draw {
	all := make([][]ratelimit.Draw, len(h.worlds))
	for range rapid.IntRange(1, n).Draw(h.T, "draws") {
		b := rapid.IntRange(0, 1).Draw(h.T, "bucket")
		key := rapid.SampledFrom([]string{"k", "k", "other"}).Draw(h.T, "key")
		burst := h.limits[b].Burst()
		cost := rapid.OneOf(rapid.IntRange(0, 2), rapid.IntRange(burst/3, burst)).Draw(h.T, "cost")
		share := rapid.SampledFrom([]float64{0, 0, 0, 0.2}).Draw(h.T, "share")
		var hold time.Duration
		if h.holds {
			hold = rapid.SampledFrom([]time.Duration{0, 0, h.period(b)}).Draw(h.T, "hold")
		}
		if h.alone && slices.ContainsFunc(h.worlds[0].calls, (*call).isHeld) {
			hold = 0
		}
		if h.inFlight(1) { // a store renews or asks for places as long as a call is held
			hold = min(hold, 200*ms)
		}
		for i := range all {
			draw := h.buckets[i][b].For(key).Cost(cost).ShedBelow(share).HoldUpTo(hold)
			if h.kind.plans {
				draw = draw.Under(h.limits[b])
			}
			all[i] = append(all[i], draw)
		}
	}
	return all
}

// step does one random thing in each world.
func (h *history) step(changeLimits bool) {
	ctx := context.Background()
	draws := h.draws(3)
	b := rapid.IntRange(0, 1).Draw(h.T, "subject")
	action := rapid.SampledFrom([]string{"take", "take", "take", "wait", "wait", "batch", "charge", "refund", "cancel", "reset", "limit"}).Draw(h.T, "action")
	earlier := len(h.worlds[0].calls) - rapid.IntRange(1, 3).Draw(h.T, "calls ago")
	switch {
	case action == "limit" && changeLimits:
		h.limits[b] = h.kind.limits[b].Draw(h.T, "limit")
	case action == "wait":
		time.Sleep(min(time.Duration(rapid.Int64Range(0, h.period(b).Microseconds()).Draw(h.T, "pause"))*time.Microsecond, h.longest))
	}
	if action == "charge" && h.inFlight(1) {
		action = "release"
	}
	for i, w := range h.worlds {
		synctest.Wait()
		ended := earlier >= 0 && !w.calls[earlier].isHeld() && w.calls[earlier].err == nil
		switch {
		case action == "take":
			w.start(draws[i]...)
		case action == "batch":
			w.startBatch(draws[i]...)
		case action == "charge":
			w.NoError(w.Charge(ctx, draws[i]...))
		case action == "release" && ended:
			w.release(w.calls[earlier].decisions[0])
		case action == "refund" && ended:
			w.refund(w.calls[earlier].decisions[0], draws[i]...)
		case action == "cancel" && earlier >= 0:
			w.calls[earlier].cancel()
		case action == "reset":
			if err := w.Reset(ctx, draws[i][0]); err != nil {
				w.ErrorIs(err, ratelimit.ErrUnavailable, "a limiter that counts in memory for want of its store")
			}
		case action == "limit" && !h.kind.plans:
			w.NoError(h.buckets[i][b].SetLimit(h.limits[b]))
		}
	}
	synctest.Wait()
}

// Whatever the history, a refused chain is still refused one tick before its
// wait is over, and passes exactly then.
func aStatedWaitIsExact(t *testing.T, s Subject, k kind) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		h := newHistory(t, k, true, s)
		w := h.worlds[0]
		for range rapid.IntRange(5, 30).Draw(t, "steps") {
			h.step(true)
			if slices.ContainsFunc(w.calls, (*call).isHeld) {
				continue
			}
			chain := h.draws(3)[0]
			for i := range chain {
				chain[i] = chain[i].HoldUpTo(0)
			}
			if d := w.take(chain...); d.RetryAfter > 0 && d.RetryAfter < 2*year {
				w.ahead.Add(int64(d.RetryAfter - w.tick))
				early, err := w.Peek(context.Background(), chain...)
				w.NoError(err)
				w.Equal(w.tick, early.RetryAfter)
				w.ahead.Add(int64(w.tick))
				w.passes(chain...)
			}
		}
	})
}

// Agree feeds two stores the same histories and compares every decision. If their
// resolutions differ, it rounds times up to the coarser. It then also holds no call and
// changes no limit that refills continuously, as either depends on the resolution.
func Agree(t *testing.T, a, b Subject) {
	t.Helper()
	for _, k := range []kind{refillingKind, calendarKind, mixedKind, slidingKind, placesKind, lockoutKind} {
		t.Run(k.name, func(t *testing.T) { agree(t, k, a, b) })
	}
}

func agree(t *testing.T, k kind, a, b Subject) {
	t.Helper()
	checkInBubbles(t, func(t *rapid.T) {
		same, coarse := a.Resolution == b.Resolution, world{tick: max(a.Resolution, b.Resolution)}
		h := newHistory(t, k, same, a, b)
		h.alone = k != refillingKind // calls that reserve nothing and wake together go on in any order
		view := func(c *call) string {
			if c.isHeld() {
				return "held"
			}
			return fmt.Sprint(c.err, each(c.decisions, func(d ratelimit.Decision) string {
				quotas := d.Quotas()
				for i := range quotas {
					quotas[i].Reset = coarse.up(quotas[i].Reset)
				}
				return fmt.Sprint(d.Allowed, d.Reason, d.Bucket, d.Remaining, coarse.up(d.Reset), coarse.up(d.RetryAfter), d.Held, quotas)
			}))
		}
		for range rapid.IntRange(10, k.steps).Draw(t, "steps") {
			h.step(same || k.plans)
			for i, c := range h.worlds[0].calls {
				require.Equal(t, view(c), view(h.worlds[1].calls[i]), "call %d", i)
			}
		}
	})
}
