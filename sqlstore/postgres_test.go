package sqlstore_test

import (
	"context"
	"database/sql"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/pgserver"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/sqlstore"
	"github.com/ratelimit/ratelimit/storetest"
)

func postgresBehind(addr string) target { return postgresAt(pgserver.URL(addr, "postgres")) }

// inEachDriver runs test with each common way to reach the server at addr.
func inEachDriver(t *testing.T, addr string, test func(t *testing.T, at target)) {
	t.Helper()
	url := pgserver.URL(addr, "postgres")
	for name, at := range map[string]target{
		"pgx":                  postgresAt(url),
		"pgx, exec mode":       postgresAt(url + "&default_query_exec_mode=exec"),
		"pgx, simple protocol": postgresAt(url + "&default_query_exec_mode=simple_protocol"),
		"pq":                   {"postgres", url, sqlstore.Postgres},
	} {
		t.Run(name, func(t *testing.T) { test(t, at) })
	}
}

func TestEachDriverKeepsTheContractWhateverTheDefaultIsolation(t *testing.T) {
	pg := servertest.StartPostgres(t)
	do(t, postgresAt(pg.URL()).open(t), "ALTER DATABASE postgres SET default_transaction_isolation = serializable")
	inEachDriver(t, pg.Addr, func(t *testing.T, at target) {
		storetest.Run(t, func() ratelimit.Store { return at.store(t, patient) })
	})
}

func TestServersShareCountsThroughPgBouncer(t *testing.T) {
	pg := servertest.StartPostgres(t)
	inEachDriver(t, pg.StartPgBouncer(), func(t *testing.T, at target) {
		servers := at.fleet(t, 10, 37, patient, sqlstore.WithPrefix(t.Name()))
		assert.Equal(t, 37*8, race(servers, 4, 16, func(s *server, n int) bool { return s.allows(strconv.Itoa(n % 8)) }))
		admin := postgresAt(pgserver.URL(pg.Addr, "postgres")).open(t)
		// A server may still be registering itself in the background, so one look is not enough.
		servertest.Await(t, "every transaction to end", func() bool {
			return ask[int](t, admin, "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in%'") == 0
		})
	})
}

func TestChainsInOppositeOrdersNeverDeadlock(t *testing.T) {
	pg := servertest.StartPostgres(t)
	at := postgresAt(pg.URL())
	do(t, at.open(t), "ALTER DATABASE postgres SET deadlock_timeout = 1")
	servers := at.fleet(t, 6, 1e6, patient)
	assert.Equal(t, 6*3*30, race(servers, 3, 30, func(s *server, n int) bool {
		a, b, c := strconv.Itoa(n%7), strconv.Itoa(10+n%5), "new"+strconv.Itoa(n/4)
		if n%2 == 0 {
			return s.allows(c, "k", b, a)
		}
		return s.allows(a, b, "k", c)
	}))
	assert.Equal(t, 6*3*30, servers[0].used())
	assert.NotContains(t, pg.Log(), "deadlock")
}

// freezing is a store whose next Update stops inside its transaction, until thaw is closed.
type freezing struct {
	ratelimit.Store
	armed        atomic.Bool
	frozen, thaw chan struct{}
}

func (s *freezing) Update(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	return s.Store.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
		writes := change(now, values)
		if len(keys) > 1 && strings.Contains(keys[0], ":b:") && s.armed.CompareAndSwap(true, false) {
			close(s.frozen)
			<-s.thaw
		}
		return writes
	})
}

// Settings keeps the limiter from giving up, as a frozen process could not.
func (s *freezing) Settings() ratelimit.StoreSettings {
	settings := s.Store.Settings()
	settings.Timeout = time.Minute
	return settings
}

func TestAServerThatFreezesInATransactionLosesItsLocks(t *testing.T) {
	at := postgresAt(servertest.StartPostgres(t).URL())
	store := &freezing{Store: at.store(t), frozen: make(chan struct{}), thaw: make(chan struct{})}
	frozen, other := newServer(t, store, 10), newServer(t, at.store(t, hasty), 10)
	require.True(t, frozen.allows("k") && other.allows("k"))

	store.armed.Store(true)
	var wg sync.WaitGroup
	wg.Go(func() { assert.True(t, frozen.allows("k")) })
	<-store.frozen
	assert.True(t, other.allows("k"))
	close(store.thaw)
	wg.Wait()

	assert.Equal(t, 4, other.used())
	frozen.neverFellBack()
	other.neverFellBack()
}

// A deafConn stops reading once it has had a megabyte, as a process does that freezes.
type deafConn struct {
	net.Conn
	read         int
	frozen, thaw chan struct{}
}

func (c *deafConn) Read(p []byte) (int, error) {
	if c.read > 1<<20 {
		close(c.frozen)
		<-c.thaw
		c.read = math.MinInt
	}
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}

func TestAServerThatFreezesWithinALongReplyLosesItsLocks(t *testing.T) {
	at, keys := postgresAt(servertest.StartPostgres(t).URL()), []string{"large", "small"}
	other := at.store(t, patient)
	writing := func(index, size int) func(time.Time, [][]byte) []ratelimit.Write {
		return func(time.Time, [][]byte) []ratelimit.Write {
			return []ratelimit.Write{{Index: index, Value: make([]byte, size), TTL: time.Hour}}
		}
	}
	require.NoError(t, other.Update(t.Context(), keys, writing(0, 16<<20)))

	config, err := pgx.ParseConfig(at.source)
	require.NoError(t, err)
	deaf := &deafConn{frozen: make(chan struct{}), thaw: make(chan struct{})}
	config.DialFunc = func(_ context.Context, network, addr string) (conn net.Conn, err error) {
		if conn, err = net.Dial(network, addr); err == nil && deaf.Conn == nil {
			deaf.Conn, conn = conn, deaf
		}
		return conn, err
	}
	db := stdlib.OpenDB(*config)
	defer db.Close()
	var wg sync.WaitGroup
	wg.Go(func() { assert.Error(t, sqlstore.Postgres(db, hasty).Update(t.Context(), keys, writing(1, 1))) })
	<-deaf.frozen
	require.NoError(t, other.Update(t.Context(), keys[1:], writing(0, 2)))
	close(deaf.thaw)
	wg.Wait()
}

func TestCallsDoNotWaitForTheRowsThatAllServersRead(t *testing.T) {
	at := postgresAt(servertest.StartPostgres(t).URL())
	admin := at.open(t)
	require.True(t, newServer(t, at.store(t, patient), 1).allows("first"))
	const list = "FROM ratelimit_v1 WHERE key LIKE '%#servers%'"
	servertest.Await(t, "the list of servers", func() bool { return ask[int](t, admin, "SELECT count(*) "+list) == 1 })

	at.hold(t, "BEGIN", "SELECT 1 "+list+" FOR UPDATE")
	assert.Equal(t, 50, race(at.fleet(t, 1, 1, hasty), 1, 50, func(s *server, n int) bool { return s.allows(strconv.Itoa(n)) }))
}

func TestAServerThatStartedInAnOutageFindsADistantDatabase(t *testing.T) {
	pg := servertest.StartPostgres(t)
	relay := pg.Relay(120 * time.Millisecond)
	mend := relay.Drop()
	s := newServer(t, target{"postgres", pgserver.URL(relay.Addr(), "postgres"), sqlstore.Postgres}.store(t), 1e6)
	s.load("k")
	s.sees(1, ratelimit.EventFallback)
	mend()
	servertest.Await(t, "the outage to end", func() bool { return s.saw(ratelimit.EventStoreUp) > 0 })
}

func TestARowThatStaysLockedFailsItsCallsAndIsNoOutage(t *testing.T) {
	at := postgresAt(servertest.StartPostgres(t).URL())
	s := newServer(t, at.store(t, hasty), 10)
	require.True(t, s.allows("k"))

	release := at.hold(t, "BEGIN", "SELECT 1 FROM ratelimit_v1 WHERE key LIKE '%:b:%' FOR UPDATE")
	_, err := s.Take(t.Context(), s.bucket.For("k"))
	require.ErrorIs(t, err, ratelimit.ErrUnavailable)
	assert.True(t, s.allows("other"))
	release()

	assert.Equal(t, 1, s.used())
	s.neverFellBack()
}

func TestEveryCallIsCountedOnceThroughEachKindOfOutage(t *testing.T) {
	pg := servertest.StartPostgres(t)
	direct, relay := postgresAt(pg.URL()), pg.Relay(0)
	stopping := func(signal os.Signal) func(*testing.T) func() {
		return func(t *testing.T) func() {
			pg.Stop(signal)
			return func() { require.NoError(t, pg.Start()) }
		}
	}
	for _, c := range []struct {
		name, cause string
		at          target
		breakIt     func(t *testing.T) (mend func())
	}{
		{"killed", "sqlstore", direct, stopping(os.Kill)},
		{"restarted", "sqlstore", direct, stopping(os.Interrupt)},
		{"silent", "no reply", postgresBehind(relay.Addr()), func(*testing.T) func() { return relay.Drop() }},
		{"the table locked", "no reply", direct, func(t *testing.T) func() { return direct.hold(t, "BEGIN", "LOCK ratelimit_v1") }},
		{"read-only", "read-only", direct, func(t *testing.T) func() {
			admin := direct.open(t)
			do(t, admin, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
			return func() { do(t, admin, "ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()") }
		}},
		{"back as a replica", "sqlstore", direct, func(t *testing.T) func() {
			pg.Stop(os.Interrupt)
			require.NoError(t, os.WriteFile(pg.File("standby.signal"), nil, 0o644))
			require.NoError(t, pg.Start())
			return func() { do(t, direct.open(t), "SELECT pg_promote()") }
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newServer(t, c.at.store(t, hasty, sqlstore.WithPrefix(c.name)), 1e6)
			assert.ErrorContains(t, s.outlasts(func() func() { return c.breakIt(t) }), c.cause)
		})
	}
}

func TestConnectionsThatEndedWhileIdleAreNoOutage(t *testing.T) {
	pg := servertest.StartPostgres(t)
	relay, admin := pg.Relay(0), postgresAt(pg.URL()).open(t)
	inEachDriver(t, relay.Addr(), func(t *testing.T, at target) {
		db := at.open(t)
		db.SetMaxIdleConns(12)
		s := newServer(t, sqlstore.Postgres(db, patient, sqlstore.WithPrefix(t.Name())), 10)
		for _, end := range []func(){relay.CloseAll, relay.ResetOnUse, func() {
			const others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
			do(t, admin, "SELECT pg_terminate_backend(pid) "+others)
			servertest.Await(t, "the sessions to end", func() bool { return ask[int](t, admin, "SELECT count(*) "+others) == 0 })
		}} {
			fill(t, db, 12)
			end()
			assert.True(t, s.allows("k"))
		}
		assert.Equal(t, 3, s.used())
		s.neverFellBack()
	})
}

// fill leaves n working connections idle in a pool.
func fill(t *testing.T, db *sql.DB, n int) {
	t.Helper()
	for working := 0; working < n; {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		if conn.PingContext(t.Context()) == nil {
			working++
		}
	}
}

func TestADistantDatabaseIsNoOutage(t *testing.T) {
	at := postgresBehind(servertest.StartPostgres(t).Relay(120 * time.Millisecond).Addr())
	servers := at.fleet(t, 2, 20, hasty) // a first call has more round trips than fit in the timeout
	assert.Equal(t, 20, race(servers, 16, 1, func(s *server, _ int) bool { return s.allows("k") }))
}

func TestAFloodTakesFewConnectionsAndKeepsThem(t *testing.T) {
	db := postgresAt(servertest.StartPostgres(t).URL()).open(t)
	s := newServer(t, sqlstore.Postgres(db, patient), 1)
	assert.Equal(t, 2000, race([]*server{s}, 200, 10, func(s *server, n int) bool { return s.allows(strconv.Itoa(n)) }))
	assert.LessOrEqual(t, int64(db.Stats().OpenConnections)+db.Stats().MaxIdleClosed, int64(10), "connections that were ever opened")
	assert.Less(t, ask[int](t, db, "SELECT count(DISTINCT xmin::text) FROM ratelimit_v1"), 500, "calls share transactions")
	s.neverFellBack()
}

func TestTheApplicationGetsItsConnectionBackAsItWas(t *testing.T) {
	db := postgresAt(servertest.StartPostgres(t).URL()).open(t)
	db.SetMaxOpenConns(1)
	const state = "SELECT pg_backend_pid() || string_agg(name || setting, ' ' ORDER BY name) || (now() = statement_timestamp()) FROM pg_settings"
	before := ask[string](t, db, state)
	require.NoError(t, sqlstore.Postgres(db, patient).Check(t.Context()))
	assert.Equal(t, before, ask[string](t, db, state))
}

func TestTheManualGivesTheStatementForTheTable(t *testing.T) {
	page, err := os.ReadFile("../docs/sql.md")
	require.NoError(t, err)
	assert.Contains(t, strings.ReplaceAll(string(page), "\r", ""), sqlstore.PostgresTable)
}

func TestCheckNamesTheCauseOnPostgres(t *testing.T) {
	pg := servertest.StartPostgres(t)
	admin := postgresAt(pg.URL()).open(t)
	do(t, admin, "CREATE ROLE app LOGIN PASSWORD 'right'", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	app := "postgres://app:right@" + pg.Addr + "/postgres?sslmode=disable"
	names := func(cause string, at target) {
		t.Helper()
		err := at.store(t, patient).Check(t.Context())
		require.ErrorContains(t, err, "sqlstore: check the "+cause)
		assert.NotContains(t, err.Error(), "right")
	}
	names("address", postgresBehind("127.0.0.1:"+servertest.FreePort(t)))
	names("password", postgresAt(strings.Replace(app, "right", "not-right", 1)))
	names("name of the database", postgresAt(pgserver.URL(pg.Addr, "none")))
	names("address: the database is a replica, or is read-only", postgresAt(pg.URL()+"&default_transaction_read_only=on"))
	names("driver", target{"pgx", pg.URL(), sqlstore.SQLite})
	names("driver", target{"sqlite", newFile(t).source, sqlstore.Postgres})

	names("permissions", postgresAt(app))
	do(t, admin, sqlstore.PostgresTable, "GRANT SELECT, INSERT, UPDATE ON ratelimit_v1 TO app")
	names("permissions", postgresAt(app))
	do(t, admin, "GRANT DELETE ON ratelimit_v1 TO app")
	assert.NoError(t, postgresAt(app).store(t, patient).Check(t.Context()))
}
