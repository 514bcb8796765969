package redisstore_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

func TestOnACluster(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		nodes, client := redistest.StartCluster(t, program)
		tap, s := tapped(client), newServer(t, redisstore.New(client, patient), ratelimit.WithFailClosed())

		t.Run("keys spread over the nodes, whatever braces they have", func(t *testing.T) {
			b := s.Bucket("{spread}", ratelimit.PerDay(10))
			for i := range 300 {
				s.take(b.For("{same}" + strconv.Itoa(i)))
			}
			for _, n := range nodes {
				assert.InDelta(t, 100, len(counts(t, n)), 40)
			}
		})
		t.Run("keys with the same first part take one round trip", func(t *testing.T) {
			a, b := s.Bucket("a", ratelimit.PerDay(10)), s.Bucket("b", ratelimit.PerDay(10))
			tap.trips.Store(0)
			s.take(a.For("app"), b.For("app", "x"), b.For("app", "y"))
			assert.EqualValues(t, 1, tap.trips.Load())
		})
		t.Run("a chain keeps its order, and a refusal costs nothing", func(t *testing.T) {
			ip := s.Bucket("ip", ratelimit.PerDay(100), ratelimit.CountRefused()).For("1")
			daily, small := s.Bucket("daily", ratelimit.PerDay(100)).For("2"), s.Bucket("small", ratelimit.PerDay(3)).For("3")
			last := s.Bucket("last", ratelimit.PerDay(100), ratelimit.CountRefused()).For("4")
			shadow := s.Bucket("shadow", ratelimit.PerDay(1), ratelimit.Shadow()).For("5")
			assert.Equal(t, 3, s.passing(10, ip, shadow, daily, small, last))
			assert.Equal(t, []int{90, 97, 0, 97}, []int{s.left(ip), s.left(daily), s.left(small), s.left(last)})
			watcher := newServer(t, redisstore.New(client, patient))
			assert.Zero(t, watcher.left(watcher.Bucket("shadow", ratelimit.PerDay(1)).For("5")), "a shadow that had no room gets nothing back")
		})
		t.Run("a batch comes back in the caller's order", func(t *testing.T) {
			b := s.Bucket("batch", ratelimit.PerDay(100))
			var draws []ratelimit.Draw
			for i := range 60 {
				draws = append(draws, b.For(strconv.Itoa(i%30)).Cost(i%30+1))
			}
			decisions, err := s.TakeBatch(t.Context(), draws...)
			require.NoError(t, err)
			for i, d := range decisions {
				assert.Equal(t, 100-(i%30+1)*(i/30+1), d.Remaining)
			}
		})
		t.Run("parallel chains exceed no limit while scripts are flushed", func(t *testing.T) {
			wide, narrow := s.Bucket("wide", ratelimit.PerDay(1000)), s.Bucket("narrow", ratelimit.PerDay(50))
			var wg sync.WaitGroup
			var passed atomic.Int64
			for i := range 200 {
				wg.Go(func() {
					d, err := s.Take(t.Context(), wide.For("w"), wide.For(strconv.Itoa(i)), narrow.For("n"))
					if assert.NoError(t, err) && d.Allowed {
						passed.Add(1)
					}
				})
				if i%20 == 0 {
					nodes[i%3].Do("script", "flush")
				}
			}
			wg.Wait()
			assert.EqualValues(t, 50, passed.Load())
			assert.Equal(t, 950, s.left(wide.For("w")))
		})
		t.Run("a slot that is on the move is no outage", func(t *testing.T) {
			s := newServer(t, redisstore.New(client, patient))
			b := s.Bucket("moving", ratelimit.PerDay(5))
			s.take(b.For("app", "old"))
			for i, n := range nodes {
				for _, key := range n.Admin.Keys(t.Context(), "*:moving:*").Val() {
					slot, to := n.Admin.ClusterKeySlot(t.Context(), key).Val(), nodes[(i+1)%3]
					to.Do("cluster", "setslot", slot, "importing", n.Admin.ClusterMyID(t.Context()).Val())
					n.Do("cluster", "setslot", slot, "migrating", to.Admin.ClusterMyID(t.Context()).Val())
				}
			}
			assert.Equal(t, 4, s.passing(9, b.For("app", "old"), b.For("app", "new")))
			s.neverFellBack()
			fresh := newServer(t, redisstore.New(client, patient))
			b = fresh.Bucket("moving", ratelimit.PerDay(5))
			assert.Zero(t, fresh.passing(9, b.For("app", "new"), b.For("app", "old")))
			assert.Equal(t, 1, fresh.passing(9, b.For("app", "new")))
			fresh.neverFellBack()
		})
		t.Run("a node that is down takes only its own keys with it", func(t *testing.T) {
			s := newServer(t, redisstore.New(client, hasty))
			b := s.Bucket("partial", ratelimit.PerDay(5))
			assert.True(t, b.Allow("first"))
			thaw := nodes[0].Freeze()
			for i := range 90 {
				assert.Equal(t, 5, s.passing(6, b.For(strconv.Itoa(i))))
			}
			assert.InDelta(t, 30*6, s.saw(ratelimit.EventFallback), 15*6)
			assert.Equal(t, 1, s.saw(ratelimit.EventStoreDown))
			thaw()
			s.recovers()
		})
	})
}
