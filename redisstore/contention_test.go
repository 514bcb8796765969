package redisstore_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

// contend has ten servers make 20 calls each on one key, two at a time. None may fall back or fail.
func contend(t *testing.T, connect func() redis.UniversalClient, limit ratelimit.Limit, call func(*server, ratelimit.Draw)) (left int) {
	t.Helper()
	var callers sync.WaitGroup
	var s *server
	var k ratelimit.Draw
	for range 10 {
		own := newServer(t, redisstore.New(connect(), patient))
		draw := own.Bucket("contended", limit).For("k")
		s, k = own, draw
		defer own.neverFellBack()
		for range 2 {
			callers.Go(func() {
				for range 10 {
					call(own, draw)
				}
			})
		}
	}
	callers.Wait()
	return s.left(k)
}

func testContentionForPlaces(t *testing.T, connect func() redis.UniversalClient) {
	var underWay atomic.Int64
	left := contend(t, connect, ratelimit.AtOnce(5), func(s *server, k ratelimit.Draw) {
		d, err := s.Take(t.Context(), k.HoldUpTo(time.Minute))
		if assert.NoError(t, err) && assert.True(t, d.Allowed) {
			assert.LessOrEqual(t, underWay.Add(1), int64(5))
			time.Sleep(2 * time.Millisecond)
			underWay.Add(-1)
			assert.NoError(t, s.Release(t.Context(), d))
		}
	})
	assert.Equal(t, 5, left)
}

func testContentionForASlidingWindow(t *testing.T, connect func() redis.UniversalClient) {
	var passed atomic.Int64
	left := contend(t, connect, ratelimit.PerDay(150).SlidingWindow(), func(s *server, k ratelimit.Draw) {
		if d, err := s.Take(t.Context(), k); assert.NoError(t, err) && d.Allowed {
			passed.Add(1)
		}
	})
	assert.Equal(t, []int{150, 0}, []int{int(passed.Load()), left})
}
