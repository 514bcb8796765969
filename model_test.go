package ratelimit_test

import (
	"context"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/storetest"
)

// A handClock is a fake clock that costs nothing to move.
type handClock struct{ now time.Time }

func (c *handClock) Now() time.Time                     { return c.now }
func (*handClock) After(time.Duration) <-chan time.Time { return nil }

// A model is a bucket in exact fractions, written the obvious way.
type model struct {
	limit  ratelimit.Limit
	tokens *big.Rat
	at     int64
}

func whole[T int | int64 | time.Duration](n T) *big.Rat { return big.NewRat(int64(n), 1) }

func floor(r *big.Rat) int64 { return new(big.Int).Div(r.Num(), r.Denom()).Int64() }

func (m *model) window() bool { return m.limit == m.limit.FixedWindow() }

func (m *model) advance(now int64) {
	period := int64(m.limit.Period())
	periods := big.NewRat(now-m.at, period)
	if m.window() {
		periods = whole(now/period - m.at/period)
	}
	m.at = now
	if m.tokens.Add(m.tokens, periods.Mul(periods, whole(m.limit.Count()))).Cmp(whole(m.limit.Burst())) > 0 {
		m.tokens = whole(m.limit.Burst())
	}
}

func (m *model) until(tokens int) time.Duration {
	spare := new(big.Rat).Sub(m.tokens, whole(tokens))
	if spare.Sign() >= 0 {
		return 0
	}
	period := m.limit.Period()
	periods := spare.Quo(spare, whole(m.limit.Count())) // negative, so floor rounds the wait up
	if m.window() {
		return -time.Duration(floor(periods))*period - time.Duration(m.at)%period
	}
	return -time.Duration(floor(periods.Mul(periods, whole(period))))
}

func TestTheArithmeticMatchesExactFractions(t *testing.T) {
	storetest.Check(t, func(t *rapid.T) {
		limit := storetest.Limits.Draw(t, "limit")
		c := &handClock{time.Unix(0, rapid.Int64Range(0, 2e18).Draw(t, "start"))}
		l := ratelimit.New(ratelimit.WithClock(c))
		k := l.Bucket("b", limit).For("k")
		m := model{limit, whole(limit.Burst()), c.now.UnixNano()}
		for range 60 {
			c.now = c.now.Add(time.Duration(rapid.Int64Range(0, int64(limit.Period())).Draw(t, "pause")))
			m.advance(c.now.UnixNano())
			cost := rapid.IntRange(1, limit.Burst()).Draw(t, "cost")
			if rapid.IntRange(0, 9).Draw(t, "kind") == 0 {
				require.NoError(t, l.Charge(context.Background(), k.Cost(cost)))
				m.tokens.Sub(m.tokens, whole(cost))
				continue
			}
			wait := m.until(cost)
			if wait == 0 {
				m.tokens.Sub(m.tokens, whole(cost))
			}
			d, err := l.Take(context.Background(), k.Cost(cost))
			require.NoError(t, err)
			require.Equal(t, wait == 0, d.Allowed)
			require.Equal(t, wait, d.RetryAfter)
			require.EqualValues(t, max(floor(m.tokens), 0), d.Remaining)
			require.Equal(t, m.until(limit.Burst()), d.Reset)
		}
	})
}

func TestDecisionsMatchXTimeRateOnForwardTime(t *testing.T) {
	storetest.Check(t, func(t *rapid.T) {
		// Whole rates and steps of 1/64 s keep the oracle's floats exact.
		perSecond, burst := rapid.IntRange(1, 200).Draw(t, "rate"), rapid.IntRange(1, 100).Draw(t, "burst")
		c := &handClock{noon}
		l := ratelimit.New(ratelimit.WithClock(c))
		k := l.Bucket("b", ratelimit.PerSecond(perSecond).WithBurst(burst)).For("k")
		oracle := rate.NewLimiter(rate.Limit(perSecond), burst)
		for range 100 {
			c.now = c.now.Add(time.Duration(rapid.IntRange(0, 64).Draw(t, "pause")) * time.Second / 64)
			cost := rapid.IntRange(1, burst+1).Draw(t, "cost")
			d, err := l.Take(context.Background(), k.Cost(cost))
			require.NoError(t, err)
			require.Equal(t, oracle.AllowN(c.now, cost), d.Allowed)
			require.Equal(t, int(oracle.TokensAt(c.now)), d.Remaining)
		}
	})
}
