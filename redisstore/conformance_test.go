package redisstore_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"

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
		s := redisstore.NewOnTestClock(client, now, patient, redisstore.WithPrefix(rand.Text()))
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
	assert.NotNil(t, redisstore.New(client).CountScript(1))
	assert.Nil(t, redisstore.New(client).CountScript(2))
}
