package compat

import (
	"context"
	"database/sql"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/pgserver"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
)

func init() { logging.Disable() } // Tests bring Redis down on purpose.

// callers is how many goroutines draw on each family in a fleet. In a shared store each has a limiter of its own.
const callers = 4

// A fleet is the limiters that share one store in the soak.
type fleet struct {
	name    string
	soakers []*soaker
	faults  map[string]fault

	calls, fallbacks atomic.Int64
	down             atomic.Int64 // the limiters that are in an outage
	losses           atomic.Int64 // how often the store has lost its data

	turning          sync.RWMutex // is read-locked during each call, so that a round ends with none under way
	current, lasting *ledger
}

// A fault takes a store out of service, and returns what brings it back. That is nil if it causes no outage.
type fault func() (mend func())

// A soaker is one limiter of a fleet.
type soaker struct {
	*ratelimit.Limiter
	buckets [len(families)]*ratelimit.Bucket
	crowd   *ratelimit.Bucket // sees a new key at each call
}

// join adds a limiter to f.
func (f *fleet) join(opts ...ratelimit.Option) {
	l := ratelimit.New(append(opts, ratelimit.WithLogger(slog.New(slog.DiscardHandler)), ratelimit.WithObserver(f.observe),
		ratelimit.WithMaxKeys(200), ratelimit.WithAlert(time.Second, func(ratelimit.Event) {}))...)
	s := &soaker{Limiter: l, crowd: l.Bucket("crowd", ratelimit.PerSecond(1))}
	for i, family := range families {
		limit := family.limits[0]
		if family.under {
			limit = ratelimit.PerMonth(1e6) // This would break the bound if it ever applied.
		}
		s.buckets[i] = l.Bucket(family.name, limit, family.options...)
	}
	f.soakers = append(f.soakers, s)
}

func (f *fleet) observe(e ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventStoreDown:
		f.down.Add(1)
	case ratelimit.EventStoreUp:
		f.down.Add(-1)
	case ratelimit.EventFallback:
		f.fallbacks.Add(1)
		if c, ok := e.Context().Value(soakCallKey{}).(*soakCall); ok {
			c.fellBack.Store(true)
		}
	}
}

// memoryFleet has one limiter, as limiters cannot share memory.
func memoryFleet() *fleet {
	f := &fleet{name: "memory"}
	f.join()
	return f
}

func redisFleet(t *testing.T) *fleet {
	t.Helper()
	srv := servertest.Start(t, servertest.Redis, nil)
	connect := func() *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: srv.Addr})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	setting := func(name string) fault {
		set := func(value string) {
			admin := redis.NewClient(&redis.Options{Addr: srv.Addr, ReadTimeout: patience})
			defer admin.Close()
			assert.NoError(t, admin.ConfigSet(t.Context(), name, value).Err())
		}
		return func() func() { set("1"); return func() { set("0") } }
	}
	f := &fleet{name: "Redis"}
	f.faults = map[string]fault{
		"frozen":        srv.Freeze,
		"killed":        func() func() { srv.Kill(); f.losses.Add(1); return srv.Restart },
		"read-only":     setting("min-replicas-to-write"),
		"out of memory": setting("maxmemory"),
	}
	for range callers {
		f.join(ratelimit.WithStore(redisstore.New(connect())))
	}
	return f
}

func postgresFleet(t *testing.T) *fleet {
	t.Helper()
	srv := servertest.StartPostgres(t)
	relay := srv.Relay(0)
	f := &fleet{name: "PostgreSQL", faults: map[string]fault{
		"cut":     func() func() { relay.CloseAll(); return nil },
		"frozen":  relay.Drop,
		"stopped": func() func() { srv.Stop(os.Interrupt); return func() { assert.NoError(t, srv.Start()) } },
	}}
	for range callers {
		f.join(ratelimit.WithStore(sqlstore.Postgres(openDB(t, "pgx", pgserver.URL(relay.Addr(), "postgres")))))
	}
	return f
}

func sqliteFleet(t *testing.T) *fleet {
	t.Helper()
	path := filepath.Join(t.TempDir(), "limits.db")
	rival := openDB(t, "sqlite", path)
	rival.SetMaxOpenConns(1)
	do := func(statement string) bool {
		_, err := rival.ExecContext(context.Background(), statement)
		return err == nil
	}
	f := &fleet{name: "SQLite", faults: map[string]fault{"locked": func() func() {
		servertest.Await(t, "the file's lock", func() bool { return do("BEGIN IMMEDIATE") })
		return func() { assert.True(t, do("ROLLBACK")) }
	}}}
	for range callers {
		f.join(ratelimit.WithStore(sqlstore.SQLite(openDB(t, "sqlite", path))))
	}
	return f
}

func openDB(t *testing.T, driver, source string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}
