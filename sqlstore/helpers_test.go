package sqlstore_test

import (
	"context"
	"database/sql"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/sqlstore"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(fileVariable); path != "" {
		child(path)
	}
	// The properties of the conformance suite are about the rule, which other stores try at length.
	if err := flag.Set("rapid.checks", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

var (
	// patient keeps a busy test machine from passing for an outage.
	patient = sqlstore.WithTimeout(time.Minute)

	// hasty does too, for tests that wait for the timeout.
	hasty = sqlstore.WithTimeout(time.Second)
)

// A target is a database, and the way to reach it.
type target struct {
	driver, source string
	newStore       func(*sql.DB, ...sqlstore.Option) *sqlstore.Store
}

func postgresAt(url string) target { return target{"pgx", url, sqlstore.Postgres} }
func sqliteAt(path string) target  { return target{"sqlite", path, sqlstore.SQLite} }

func newFile(t *testing.T) target {
	t.Helper()
	return sqliteAt(filepath.Join(t.TempDir(), "limits.db"))
}

// onBoth runs test on a new database of each kind.
func onBoth(t *testing.T, test func(t *testing.T, at target)) {
	t.Helper()
	t.Run("PostgreSQL", func(t *testing.T) { test(t, postgresAt(servertest.StartPostgres(t).URL())) })
	t.Run("SQLite", func(t *testing.T) { test(t, newFile(t)) })
}

// open returns a new pool with default settings. It is closed with the test.
func (at target) open(t *testing.T) *sql.DB {
	t.Helper()
	db, err := sql.Open(at.driver, at.source)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// patiently returns at for the test's own statements, which may have to wait for a store's.
func (at target) patiently() target {
	if at.driver == "sqlite" {
		at.source += "?_pragma=busy_timeout(60000)"
	}
	return at
}

func (at target) store(t *testing.T, opts ...sqlstore.Option) *sqlstore.Store {
	t.Helper()
	return at.newStore(at.open(t), opts...)
}

// A session is a pool or one of its connections.
type session interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func do(t *testing.T, on session, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := on.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
}

func ask[T int | string](t *testing.T, on session, query string) (answer T) {
	t.Helper()
	require.NoError(t, on.QueryRowContext(t.Context(), query).Scan(&answer))
	return answer
}

// hold runs statements that begin a transaction, and returns the function that ends it.
func (at target) hold(t *testing.T, statements ...string) (release func()) {
	t.Helper()
	conn, err := at.open(t).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	do(t, conn, statements...)
	return func() { do(t, conn, "ROLLBACK") }
}

// A server is a limiter with one bucket, and what its observer has seen.
type server struct {
	*ratelimit.Limiter
	bucket *ratelimit.Bucket
	t      *testing.T
	cause  atomic.Pointer[error] // of the last outage
	events [ratelimit.EventNearLimit + 1]atomic.Int64
}

func newServer(t *testing.T, store ratelimit.Store, burst int) *server {
	t.Helper()
	s := &server{t: t}
	s.Limiter = ratelimit.New(ratelimit.WithStore(store), ratelimit.WithLogger(slog.New(slog.DiscardHandler)),
		ratelimit.WithObserver(func(e ratelimit.Event) {
			if e.Kind == ratelimit.EventStoreDown {
				s.cause.Store(&e.Err)
			}
			s.events[e.Kind].Add(1)
		}))
	s.bucket = s.Bucket("b", slowly(burst))
	return s
}

// slowly returns a limit that does not refill during a test.
func slowly(burst int) ratelimit.Limit {
	return ratelimit.PerMonth(burst).From(started.Add(-time.Hour))
}

var started = time.Now()

func (s *server) saw(kind ratelimit.EventKind) int { return int(s.events[kind].Load()) }

// sees waits until the observer has seen n more events of a kind.
func (s *server) sees(n int, kind ratelimit.EventKind) {
	s.t.Helper()
	n += s.saw(kind)
	servertest.Await(s.t, "more of "+kind.String(), func() bool { return s.saw(kind) >= n })
}

// allows draws one token for each of keys, as a chain. It may be called from any goroutine.
func (s *server) allows(keys ...string) bool {
	var draws []ratelimit.Draw
	for _, key := range keys {
		draws = append(draws, s.bucket.For(key))
	}
	d, err := s.Take(context.Background(), draws...)
	return assert.NoError(s.t, err) && d.Allowed
}

// used returns what the key "k" has used.
func (s *server) used() int {
	s.t.Helper()
	d, err := s.Peek(s.t.Context(), s.bucket.For("k"))
	require.NoError(s.t, err)
	return d.Quotas()[0].Used
}

// load draws for a key from several goroutines until stop is called, which returns how many calls passed.
func (s *server) load(key string) (stop func() int) {
	var wg sync.WaitGroup
	var passed atomic.Int64
	var done atomic.Bool
	for range 4 {
		wg.Go(func() {
			for pace := time.Tick(2 * time.Millisecond); !done.Load(); <-pace {
				if s.allows(key) {
					passed.Add(1)
				}
			}
		})
	}
	stop = func() int {
		done.Store(true)
		wg.Wait()
		return int(passed.Load())
	}
	s.t.Cleanup(func() { stop() })
	return stop
}

// neverFellBack checks that the store has decided every call.
func (s *server) neverFellBack() {
	s.t.Helper()
	if cause := s.cause.Load(); cause != nil {
		require.NoError(s.t, *cause, "an outage")
	}
	require.Zero(s.t, s.saw(ratelimit.EventFallback))
}

// outlasts puts the store out of order under load, and checks that each call is counted once when
// it has been mended. The function that breaks it returns the one that mends it. It returns the cause
// that the observer was told.
func (s *server) outlasts(breakIt func() (mend func())) (cause error) {
	s.t.Helper()
	before := s.used()
	stop := s.load("k")
	s.sees(50, ratelimit.EventAdmitted)
	mend := breakIt()
	s.sees(50, ratelimit.EventFallback)
	mend()
	servertest.Await(s.t, "the outage to end", func() bool { return s.saw(ratelimit.EventStoreUp) == s.saw(ratelimit.EventStoreDown) })
	s.sees(50, ratelimit.EventAdmitted)
	passed, fallbacks := stop(), s.saw(ratelimit.EventFallback)
	assert.Equal(s.t, passed, s.used()-before)
	assert.Equal(s.t, fallbacks, s.saw(ratelimit.EventFallback), "the store gave that count")
	return *s.cause.Load()
}

// race has each of servers make calls from several goroutines at once, and returns how many passed.
func race(servers []*server, goroutines, calls int, call func(s *server, n int) bool) int {
	var wg sync.WaitGroup
	var passed, n atomic.Int64
	for _, s := range servers {
		for range goroutines {
			wg.Go(func() {
				for range calls {
					if call(s, int(n.Add(1))) {
						passed.Add(1)
					}
				}
			})
		}
	}
	wg.Wait()
	return int(passed.Load())
}

// fleet returns servers that each have a pool of their own.
func (at target) fleet(t *testing.T, size, burst int, opts ...sqlstore.Option) (servers []*server) {
	t.Helper()
	for range size {
		s := newServer(t, at.store(t, opts...), burst)
		servers = append(servers, s)
		t.Cleanup(s.neverFellBack)
	}
	return servers
}
