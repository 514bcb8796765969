package ratelimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
)

// A handClock is a fake clock that costs nothing to move.
type handClock struct{ now time.Time }

func (c *handClock) Now() time.Time                     { return c.now }
func (*handClock) After(time.Duration) <-chan time.Time { return nil }

func TestDecisionsMatchXTimeRateOnForwardTime(t *testing.T) {
	conformance.Check(t, func(t *rapid.T) {
		// Whole rates and steps of 1/64 s keep the oracle's floats exact.
		perSecond, burst := rapid.IntRange(1, 200).Draw(t, "rate"), rapid.IntRange(1, 100).Draw(t, "burst")
		c := &handClock{noon}
		l := ratelimit.New(ratelimit.WithClock(c))
		roomy := l.Bucket("roomy", ratelimit.PerSecond(1e6)).For("k")
		k := l.Bucket("b", ratelimit.PerSecond(perSecond).WithBurst(burst)).For("k")
		oracle := rate.NewLimiter(rate.Limit(perSecond), burst)
		for range 100 {
			c.now = c.now.Add(time.Duration(rapid.IntRange(0, 64).Draw(t, "pause")) * time.Second / 64)
			cost := rapid.IntRange(1, burst+1).Draw(t, "cost")
			d, err := l.Take(context.Background(), []ratelimit.Draw{roomy, k.Cost(cost)}[rapid.IntRange(0, 1).Draw(t, "alone"):]...)
			require.NoError(t, err)
			require.Equal(t, oracle.AllowN(c.now, cost), d.Allowed)
			require.Equal(t, int(oracle.TokensAt(c.now)), d.Remaining)
		}
	})
}
