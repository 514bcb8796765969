package conformance

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit"
)

// storedOverrides need a store that can change two keys of one group together.
var storedOverrides = []func(*world){
	aStoredOverrideGoesBeforeEveryOtherLimit,
	aStoredOverrideEndsAtItsTime,
	aNewServerHeedsTheStoredOverridesAtOnce,
	aStoredOverrideLetsAHeldCallPass,
}

func (w *world) override(b *ratelimit.Bucket, key string, limit ratelimit.Limit, until time.Time) {
	w.NoError(b.Override(context.Background(), key, limit, until))
}

func (w *world) listed(b *ratelimit.Bucket) []ratelimit.StoredOverride {
	all, err := b.StoredOverrides(context.Background())
	w.NoError(err)
	return all
}

func aStoredOverrideGoesBeforeEveryOtherLimit(w *world) {
	b, other := w.Bucket("b", ratelimit.PerHour(1)), w.key("other", ratelimit.PerHour(1))
	k := b.For("k", "part").Under(ratelimit.PerHour(2))
	w.Equal(2, w.passing(20, k))
	w.override(b, "k", ratelimit.PerHour(10), time.Time{})
	w.NoError(b.SetOverrides(map[string]ratelimit.Limit{"k": ratelimit.PerHour(12)}))
	w.Equal(8, w.passing(20, k))
	w.Equal(ratelimit.PerHour(10), b.Limit("k"))
	w.Equal(1, w.passing(20, other))

	w.NoError(b.RemoveOverride(context.Background(), "k"))
	w.Equal(2, w.passing(20, k))
	w.Empty(w.listed(b))
	w.override(b, "k", ratelimit.Unlimited, time.Time{})
	w.Equal(20, w.passing(20, k))
}

func aStoredOverrideEndsAtItsTime(w *world) {
	b, until := w.Bucket("b", ratelimit.PerSecond(1)), w.Now().Add(24*time.Hour).UTC()
	w.override(b, "k", ratelimit.PerSecond(0), until)
	w.wait(24*time.Hour - w.tick)
	w.Equal([]ratelimit.StoredOverride{{Key: "k", Limit: ratelimit.PerSecond(0), Until: until}}, w.listed(b))
	w.Zero(w.passing(5, b.For("k")))
	w.wait(w.tick)
	w.Equal(1, w.passing(5, b.For("k")))
	w.Empty(w.listed(b))
}

func aNewServerHeedsTheStoredOverridesAtOnce(w *world) {
	const key = "\x00\xff {a}\n"
	limit := ratelimit.PerMonth(3).From(minute).In(zone("Europe/Berlin"))
	b := w.Bucket("b", ratelimit.PerMonth(1))
	w.override(b, key, limit, time.Time{})
	if w.Store() != nil {
		w.Limiter = ratelimit.New(append(w.options, ratelimit.WithClock(w))...)
		w.passes(w.key("early", ratelimit.PerSecond(1))) // so the next bucket is declared after they were read
		b = w.Bucket("b", ratelimit.Unlimited)
	}
	w.Equal(3, w.passing(5, b.For(key)))
	w.Equal([]ratelimit.StoredOverride{{Key: key, Limit: limit}}, w.listed(b))
}

func aStoredOverrideLetsAHeldCallPass(w *world) {
	b := w.Bucket("b", ratelimit.PerHour(1))
	w.passes(b.For("k"))
	c := w.start(b.For("k").HoldUpTo(2 * time.Hour))
	w.wait(time.Second)
	w.override(b, "k", ratelimit.PerHour(100), time.Time{})
	w.passedAfter(time.Second, c)
}
