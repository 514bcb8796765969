package storetest

import (
	"context"
	"flag"
	"math"
	"sync"
	"testing"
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

// A history is random calls on two buckets, made alike in each of its worlds.
type history struct {
	*rapid.T
	worlds  []*world
	buckets [][2]*ratelimit.Bucket // of each world
	limits  [2]ratelimit.Limit
}

func newHistory(t *rapid.T, subjects ...Subject) *history {
	h := &history{T: t, limits: [2]ratelimit.Limit{Limits.Draw(t, "a"), Limits.Draw(t, "b")}}
	var opts []ratelimit.BucketOption
	if rapid.Bool().Draw(t, "count refused") {
		opts = append(opts, ratelimit.CountRefused())
	}
	offset := time.Duration(rapid.Int64Range(0, 60e6).Draw(t, "offset")) * time.Microsecond
	for _, s := range subjects {
		w := newWorld(t, s)
		w.wait(offset)
		h.worlds = append(h.worlds, w)
		h.buckets = append(h.buckets, [2]*ratelimit.Bucket{w.Bucket("a", h.limits[0], opts...), w.Bucket("b", h.limits[1])})
	}
	return h
}

// draws returns up to n random draws, for each world.
func (h *history) draws(n int) [][]ratelimit.Draw {
	all := make([][]ratelimit.Draw, len(h.worlds))
	for range rapid.IntRange(1, n).Draw(h.T, "draws") {
		b := rapid.IntRange(0, 1).Draw(h.T, "bucket")
		key := rapid.SampledFrom([]string{"k", "k", "other"}).Draw(h.T, "key")
		burst := h.limits[b].Burst()
		cost := rapid.OneOf(rapid.IntRange(0, 2), rapid.IntRange(burst/3, burst)).Draw(h.T, "cost")
		share := rapid.SampledFrom([]float64{0, 0, 0, 0.2}).Draw(h.T, "share")
		hold := rapid.SampledFrom([]time.Duration{0, 0, h.limits[b].Period()}).Draw(h.T, "hold")
		for i := range all {
			all[i] = append(all[i], h.buckets[i][b].For(key).Cost(cost).ShedBelow(share).HoldUpTo(hold))
		}
	}
	return all
}

// step does one random thing in each world, and returns what each then shows.
func (h *history) step(changeLimits bool) [][]ratelimit.Decision {
	ctx := context.Background()
	draws := h.draws(3)
	b := rapid.IntRange(0, 1).Draw(h.T, "subject")
	action := rapid.SampledFrom([]string{"take", "take", "take", "wait", "wait", "batch", "charge", "refund", "cancel", "reset", "limit"}).Draw(h.T, "action")
	pause := time.Duration(rapid.Int64Range(0, h.limits[b].Period().Microseconds()).Draw(h.T, "pause")) * time.Microsecond
	if action == "limit" && changeLimits {
		h.limits[b] = Limits.Draw(h.T, "limit")
	}
	shown := make([][]ratelimit.Decision, len(h.worlds))
	for i, w := range h.worlds {
		switch action {
		case "take":
			shown[i] = append(shown[i], w.take(draws[i]...))
		case "wait":
			w.wait(min(pause, 30*day))
		case "batch":
			shown[i] = w.batch(draws[i]...)
		case "charge":
			w.NoError(w.Charge(ctx, draws[i]...))
		case "refund":
			w.NoError(w.Refund(ctx, w.take(draws[i][0].Cost(0)), draws[i]...))
		case "cancel":
			held, cancel := context.WithCancel(ctx)
			w.whileHeld = func() { w.take(draws[i][0]); cancel() }
			d, _ := w.Take(held, draws[i]...)
			shown[i], w.whileHeld = append(shown[i], d), nil
			cancel()
		case "reset":
			if err := w.Reset(ctx, draws[i][0]); err != nil {
				w.ErrorIs(err, ratelimit.ErrUnavailable, "a limiter that counts in memory for want of its store")
			}
		case "limit":
			w.NoError(h.buckets[i][b].SetLimit(h.limits[b]))
		}
	}
	return shown
}

// Whatever the history, a refused draw is still refused one tick before its
// wait is over, and passes exactly then.
func aStatedWaitIsExact(t *testing.T, s Subject) {
	t.Helper()
	Check(t, func(t *rapid.T) {
		h := newHistory(t, s)
		w := h.worlds[0]
		for range rapid.IntRange(5, 30).Draw(t, "steps") {
			h.step(true)
			draw := h.draws(1)[0][0].HoldUpTo(0)
			if d := w.take(draw); d.RetryAfter > 0 && d.RetryAfter < 2*year {
				w.wait(d.RetryAfter - w.tick)
				w.refused(w.tick, draw)
				w.wait(w.tick)
				w.passes(draw)
			}
		}
	})
}

// Agree feeds two stores the same histories and compares every decision. If their
// resolutions differ, it rounds times up to the coarser and changes no limit, as a
// change rounds what is used to the resolution.
func Agree(t *testing.T, a, b Subject) {
	t.Helper()
	Check(t, func(t *rapid.T) {
		h := newHistory(t, a, b)
		type figures struct {
			reason             ratelimit.Reason
			allowed            bool
			bucket             string
			remaining          int
			reset, retry, held time.Duration
		}
		same, coarse := a.Resolution == b.Resolution, world{tick: max(a.Resolution, b.Resolution)}
		view := func(d ratelimit.Decision) figures {
			if !same && d.Held > 0 { // these are as of the end of a hold that was rounded
				d.Bucket, d.Remaining, d.Reset, d.RetryAfter = "", 0, 0, 0
			}
			return figures{d.Reason, d.Allowed, d.Bucket, d.Remaining, coarse.up(d.Reset), coarse.up(d.RetryAfter), coarse.up(d.Held)}
		}
		for range rapid.IntRange(10, 60).Draw(t, "steps") {
			shown := h.step(same)
			require.Equal(t, each(shown[0], view), each(shown[1], view))
		}
	})
}
