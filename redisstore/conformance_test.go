package redisstore_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/conformance"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
	"github.com/ratelimit/ratelimit/storetest"
)

// subject returns the store on the clients that connect makes. Each test has a prefix of its own.
func subject(connect func() redis.UniversalClient) conformance.Subject {
	return conformance.Subject{Resolution: time.Microsecond, Fresh: func(t conformance.T, now func() time.Time) []ratelimit.Option {
		client := connect()
		t.Cleanup(func() {
			time.Sleep(time.Minute) // fake, for the store's goroutines to end
			_ = client.Close()
		})
		s := redisstore.NewOnTestClock(client, now, patient, redisstore.WithPrefix(strconv.FormatUint(rand.Uint64(), 36)))
		return []ratelimit.Option{ratelimit.WithStore(s), ratelimit.WithFailClosed()}
	}}
}

func oneServer(t *testing.T, program string) conformance.Subject {
	t.Helper()
	srv := redistest.Start(t, program)
	return subject(func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: srv.Addr}) })
}

func TestTheStoreConforms(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) { conformance.Run(t, oneServer(t, program)) })
}

func TestAClusterConforms(t *testing.T) {
	nodes, _ := redistest.StartCluster(t, servertest.Redis)
	conformance.Run(t, subject(func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}})
	}))
}

// updateAlone hides a store's script, as from a limiter that needs another version of it.
type updateAlone struct{ ratelimit.Store }

func TestTheScriptAndGoMakeTheSameDecisions(t *testing.T) {
	inGo := conformance.Subject{Resolution: time.Microsecond, Fresh: func(_ conformance.T, now func() time.Time) []ratelimit.Option {
		return []ratelimit.Option{ratelimit.WithStore(&fakestore.Store{Now: now})}
	}}
	onEachServer(t, func(t *testing.T, program string) {
		s := oneServer(t, program)
		t.Run("in microseconds", func(t *testing.T) { conformance.Agree(t, inGo, s) })
		t.Run("in nanoseconds", func(t *testing.T) { conformance.Agree(t, conformance.Memory, s) })
	})
}

// The limiter checks each reply of the script, and a call fails if the two disagree.
func TestTheScriptAndGoAgreeOnLoansAndOnLimitsThatDiffer(t *testing.T) {
	limits := []ratelimit.Limit{
		ratelimit.PerSecond(700), ratelimit.PerSecond(700).WithBurst(2000), ratelimit.PerMinute(10_800), ratelimit.PerSecond(333).WithBurst(900),
		ratelimit.PerSecond(800).FixedWindow(), ratelimit.PerSecond(1500).FixedWindow(),
	}
	inFakeTime(t, func(t *testing.T, connect func() *redisstore.Store) {
		random := rand.New(rand.NewPCG(1, 2))
		var servers [3]*server
		var buckets [3][2]*ratelimit.Bucket
		for i := range servers {
			servers[i] = newServer(t, connect(), ratelimit.WithFailClosed())
			buckets[i] = [2]*ratelimit.Bucket{servers[i].Bucket("a", limits[0], ratelimit.Batched()), servers[i].Bucket("b", limits[0], ratelimit.CountRefused())}
		}
		for range 20_000 {
			i, b := random.IntN(3), random.IntN(2)
			s, draw := servers[i], buckets[i][b].For("k").Cost([]int{0, 1, 1, 1, 2, 3, 40}[random.IntN(7)]).ShedBelow([]float64{0, 0, 0.2}[random.IntN(3)])
			switch action := random.IntN(1000); {
			case action < 2:
				require.NoError(t, buckets[i][b].SetLimit(limits[random.IntN(len(limits))]))
			case action < 30:
				time.Sleep(time.Duration(random.ExpFloat64()*1e5) * time.Microsecond)
			case action < 40:
				require.NoError(t, s.Refund(t.Context(), s.take(draw), draw))
			case action < 50:
				require.NoError(t, s.Charge(t.Context(), draw))
			case action < 100:
				_, err := s.TakeBatch(t.Context(), draw, draw.HoldUpTo(5*time.Millisecond), buckets[i][1-b].For("k"))
				require.NoError(t, err)
			case action < 200:
				s.take(draw, buckets[i][1-b].For("k"))
			default:
				s.take(draw)
			}
		}
		for _, s := range servers {
			s.neverFellBack()
			assert.Greater(t, min(s.saw(ratelimit.EventAdmitted), s.saw(ratelimit.EventRefused)), 200)
		}
	})
}

func TestTheStoreKeepsTheContract(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		srv := redistest.Start(t, program)
		_, cluster := redistest.StartCluster(t, program)
		for name, connect := range map[string]func() ratelimit.Store{
			"one server":   func() ratelimit.Store { return redisstore.New(srv.Client(), patient) },
			"Update alone": func() ratelimit.Store { return updateAlone{redisstore.New(srv.Client(), patient)} },
			"cluster":      func() ratelimit.Store { return redisstore.New(cluster, patient) },
		} {
			t.Run(name, func(t *testing.T) { storetest.Run(t, connect) })
		}
	})
}

func TestALimiterThatNeedsAnotherScriptGetsNone(t *testing.T) {
	client := redis.NewClient(&redis.Options{})
	defer client.Close()
	assert.NotNil(t, redisstore.New(client).CountScript(2))
	assert.Nil(t, redisstore.New(client).CountScript(3))
}
