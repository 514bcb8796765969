package redisstore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/internal/storetest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

// subject returns the store on the clients that connect makes. Each test has a prefix of its own.
func subject(connect func() redis.UniversalClient) storetest.Subject {
	return storetest.Subject{Resolution: time.Microsecond, Fresh: func(t storetest.T, now func() time.Time) []ratelimit.Option {
		client := connect()
		t.Cleanup(func() {
			time.Sleep(time.Minute) // fake, for the store's goroutines to end
			_ = client.Close()
		})
		s := redisstore.NewOnTestClock(client, now, patient, redisstore.WithPrefix(rand.Text()))
		return []ratelimit.Option{ratelimit.WithStore(s), ratelimit.WithFailClosed()}
	}}
}

func oneServer(t *testing.T, program string) storetest.Subject {
	t.Helper()
	srv := redistest.Start(t, program)
	return subject(func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: srv.Addr}) })
}

func TestTheStoreConforms(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) { storetest.Run(t, oneServer(t, program)) })
}

func TestAClusterConforms(t *testing.T) {
	nodes, _ := redistest.StartCluster(t, servertest.Redis)
	storetest.Run(t, subject(func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}})
	}))
}

// absent is a store that is always down, so its limiter counts in memory, in microseconds.
type absent struct{}

func (absent) Resolution() time.Duration { return time.Microsecond }
func (absent) AfterOutage(func())        {}
func (absent) Outage() error             { return errors.New("absent") }
func (a absent) Apply(context.Context, engine.Op, []engine.Step) (time.Duration, error) {
	return 0, a.Outage()
}

func TestLuaAndGoMakeTheSameDecisions(t *testing.T) {
	fallback := storetest.Subject{Resolution: time.Microsecond, Fresh: func(storetest.T, func() time.Time) []ratelimit.Option {
		return []ratelimit.Option{ratelimit.WithStore(absent{}), quiet}
	}}
	onEachServer(t, func(t *testing.T, program string) {
		s := oneServer(t, program)
		t.Run("in microseconds", func(t *testing.T) { storetest.Agree(t, fallback, s) })
		t.Run("in nanoseconds", func(t *testing.T) { storetest.Agree(t, storetest.Memory, s) })
	})
}
