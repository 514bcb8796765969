package redisstore_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// onTwoServers runs test in fake time, with the same key as each of two servers draws it.
func onTwoServers(t *testing.T, limit ratelimit.Limit, test func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw)) {
	t.Helper()
	inFakeTime(t, func(t *testing.T, connect func() *redisstore.Store) {
		var servers [2]*server
		var k [2]ratelimit.Draw
		for i := range servers {
			servers[i] = newServer(t, connect(), ratelimit.WithFailClosed())
			k[i] = servers[i].Bucket("b", limit).For("k")
		}
		test(t, servers, k)
	})
}

// hold starts a call that may wait, and returns the channel of its decision.
func (s *server) hold(ctx context.Context, draws ...ratelimit.Draw) <-chan ratelimit.Decision {
	decided := make(chan ratelimit.Decision, 1)
	go func() {
		d, _ := s.Take(ctx, draws...)
		decided <- d
	}()
	synctest.Wait()
	return decided
}

func TestAServerThatDiesLeavesAtMostFiveSecondsReserved(t *testing.T) {
	onTwoServers(t, ratelimit.PerSecond(10), func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw) {
		for range 1000 {
			servers[0].hold(t.Context(), k[0].HoldUpTo(ratelimit.Forever))
		}
		assert.Equal(t, 5100*time.Millisecond, servers[1].take(k[1]).RetryAfter)
	})
}

func TestOnceNobodyWaitsOnAnyServerNothingIsOwed(t *testing.T) {
	onTwoServers(t, ratelimit.PerSecond(10), func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw) {
		ctx, cancel := context.WithCancel(t.Context())
		for i := range 200 {
			servers[i%2].hold(ctx, k[i%2].HoldUpTo(ratelimit.Forever))
		}
		cancel()
		synctest.Wait()
		assert.Equal(t, 100*time.Millisecond, servers[1].take(k[1]).RetryAfter)
	})
}

func TestAQueuedCallThatIsOvertakenWaitsOnOrIsRefusedAndCostsNothing(t *testing.T) {
	onTwoServers(t, ratelimit.PerMinute(10), func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw) {
		daily := servers[0].Bucket("day", ratelimit.PerDay(5).FixedWindow()).For("k")
		servers[1].take(k[1].Cost(10))
		hasty := servers[0].hold(t.Context(), daily, k[0].Cost(5).HoldUpTo(30*time.Second))
		patient := servers[0].hold(t.Context(), k[0].Cost(5).HoldUpTo(ratelimit.Forever))
		time.Sleep(24 * time.Second)
		require.True(t, servers[1].take(k[1].Cost(4)).Allowed)

		d := <-hasty
		assert.Equal(t, []any{false, "b", 25 * time.Second, 29 * time.Second}, []any{d.Allowed, d.Bucket, d.Held, d.RetryAfter})
		assert.Equal(t, 5, servers[0].left(daily))
		d = <-patient
		assert.Equal(t, []any{true, 54 * time.Second}, []any{d.Allowed, d.Held})
	})
}

func TestALongQueueReservesForManyCallsInOneRoundTrip(t *testing.T) {
	onTwoServers(t, ratelimit.PerSecond(100).FixedWindow(), func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw) {
		var last <-chan ratelimit.Decision
		for range 1000 {
			last = servers[0].hold(t.Context(), k[0].HoldUpTo(ratelimit.Forever))
		}
		assert.Equal(t, 9*time.Second, (<-last).Held)
		assert.Less(t, servers[0].saw(ratelimit.EventStoreCall), 1000+50)
	})
}

func TestAHoldThatIsCancelledDuringItsRoundTripGivesItsTurnBack(t *testing.T) {
	client := redistest.Start(t, servertest.Redis).Client()
	tap, s := tapped(client), newServer(t, redisstore.New(client, patient))
	k := s.Bucket("b", ratelimit.PerDay(1).WithBurst(10)).For("k")
	fast := s.Bucket("fast", ratelimit.Per(1, 4*time.Second)).For("k")
	s.take(fast)
	ctx, cancel := context.WithCancel(t.Context())
	tap.gate.Lock()
	ended := make(chan error)
	go func() {
		_, err := s.Take(ctx, k, fast.HoldUpTo(ratelimit.Forever))
		ended <- err
	}()
	servertest.Await(t, "the call to be sent", func() bool { return tap.trips.Load() == 2 })
	cancel()
	tap.gate.Unlock()
	require.ErrorIs(t, <-ended, context.Canceled)
	assert.LessOrEqual(t, s.take(fast).RetryAfter, 4*time.Second)
	assert.Equal(t, 10, s.left(k))
}

func TestAQueueDoesNotAskTheStoreInALoop(t *testing.T) {
	onTwoServers(t, ratelimit.PerMinute(60), func(t *testing.T, servers [2]*server, k [2]ratelimit.Draw) {
		s := servers[0]
		d := s.take(k[0].Cost(60))
		shed, firm := s.hold(t.Context(), k[0].ShedBelow(0.2).HoldUpTo(time.Minute)), s.hold(t.Context(), k[0].Cost(8).HoldUpTo(time.Minute))
		require.NoError(t, s.Refund(t.Context(), d, k[0].Cost(2)))
		assert.Equal(t, []time.Duration{6 * time.Second, 19 * time.Second}, []time.Duration{(<-firm).Held, (<-shed).Held})
		assert.Less(t, s.saw(ratelimit.EventStoreCall), 15)
	})
}
