package redisstore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/internal/store"
	"github.com/ratelimit/ratelimit/internal/storetest"
	"github.com/ratelimit/ratelimit/redisstore"
)

func setClock(t *testing.T, srv *redistest.Server, now time.Time) {
	t.Helper()
	_, err := srv.Admin.TxPipelined(t.Context(), func(p redis.Pipeliner) error {
		p.Del(t.Context(), "clock")
		return p.RPush(t.Context(), "clock", now.Unix(), now.Nanosecond()/1000).Err()
	})
	require.NoError(t, err)
}

func subject(t *testing.T, program string) storetest.Subject {
	t.Helper()
	srv := redistest.Start(t, program)
	s := redisstore.NewOnTestClock(srv.Client(), patient)
	return storetest.Subject{Resolution: time.Microsecond, Fresh: func() ([]ratelimit.Option, func(time.Time)) {
		srv.Do("flushall")
		return []ratelimit.Option{ratelimit.WithStore(s), ratelimit.WithFailClosed()}, func(now time.Time) { setClock(t, srv, now) }
	}}
}

func TestTheStoreConforms(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) { storetest.Run(t, subject(t, program)) })
}

// absent is a store that is always down, so its limiter counts in memory, in microseconds.
type absent struct{}

func (absent) Resolution() time.Duration                  { return time.Microsecond }
func (absent) AfterOutage(func())                         {}
func (absent) Outage() error                              { return errors.New("absent") }
func (a absent) Apply(context.Context, *store.Call) error { return a.Outage() }

func TestLuaAndGoMakeTheSameDecisions(t *testing.T) {
	fallback := storetest.Subject{Resolution: time.Microsecond, Fresh: func() ([]ratelimit.Option, func(time.Time)) {
		return []ratelimit.Option{ratelimit.WithStore(absent{}), quiet}, nil
	}}
	onEachServer(t, func(t *testing.T, program string) {
		s := subject(t, program)
		t.Run("in microseconds", func(t *testing.T) { storetest.Agree(t, fallback, s) })
		t.Run("in nanoseconds", func(t *testing.T) { storetest.Agree(t, storetest.Memory, s) })
	})
}
