package main

import (
	"database/sql"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver named pgx
	_ "modernc.org/sqlite"             // the driver named sqlite

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/pgserver"
	"github.com/ratelimit/ratelimit/sqlstore"
)

// A database is one of those that sqlstore works on.
type database struct {
	name, driver string
	newStore     func(*sql.DB, ...sqlstore.Option) *sqlstore.Store
	start        func() (source string, stop func())
	pools        []int // the sizes of pool to try the upsert with
}

var databases = []database{
	{"PostgreSQL", "pgx", sqlstore.Postgres, startPostgres, []int{8, 64}},
	{"SQLite", "sqlite", sqlstore.SQLite, newSQLiteFile, []int{1}},
}

func startPostgres() (url string, stop func()) {
	addr := freeAddr()
	_, port, _ := net.SplitHostPort(addr)
	server := must(pgserver.New(port))
	return pgserver.URL(addr, "postgres"), func() { ok(server.Close()) }
}

func newSQLiteFile() (path string, remove func()) {
	dir := must(os.MkdirTemp("", "ratelimit-bench-"))
	return filepath.Join(dir, "limits.db"), func() { ok(os.RemoveAll(dir)) }
}

// An sqlContest is one row of the comparison on a database.
type sqlContest struct {
	name          string
	callers, keys int
}

var sqlContests = []sqlContest{
	{"1 caller", 1, 10_000},
	{"64 callers", 64, 10_000},
	{"64 callers, one key", 64, 1},
}

// ours is a limiter on a pool with default settings.
func (d database) ours(db *sql.DB) (take func(key string) bool) {
	l := ratelimit.New(ratelimit.WithStore(d.newStore(db)), ratelimit.WithLogger(slog.New(slog.NewTextHandler(alarm{}, nil))))
	b := l.Bucket("b", ratelimit.Per(hotCount, period))
	return func(key string) bool { return must(l.Take(ctx, b.For(key))).Allowed }
}

// upsert is the least that one could do in a statement for each call: a counter with no refill.
func upsert(pool int) func(*sql.DB) func(string) bool {
	return func(db *sql.DB) func(string) bool {
		db.SetMaxOpenConns(pool)
		db.SetMaxIdleConns(pool)
		must(db.Exec("CREATE TABLE IF NOT EXISTS counts (key text PRIMARY KEY, n bigint NOT NULL)"))
		add := must(db.Prepare("INSERT INTO counts VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET n = counts.n + 1 RETURNING n"))
		return func(key string) bool {
			var n int
			ok(add.QueryRow(key).Scan(&n))
			return n <= hotCount
		}
	}
}

func (d database) run(c sqlContest, name string, t *table) {
	source, stop := d.start()
	defer stop()
	keys := addresses(max(scaled(c.keys), 1))
	entrants := []func(*sql.DB) func(string) bool{d.ours} // first, so that a SQLite file is in WAL mode for all
	for _, pool := range d.pools {
		entrants = append(entrants, upsert(pool))
	}
	var subjects []subject
	for _, open := range entrants {
		warmUp := len(keys) // so that every key has its row
		subjects = append(subjects, func() (func() op, func()) {
			db := must(sql.Open(d.driver, source))
			call := cycle(open(db), keys, true)
			plan{procs: 2, callers: 64, calls: max(warmUp, 256)}.time(name, shared(func() op { return call }))
			warmUp = 0
			return func() op { return call }, func() { ok(db.Close()) }
		})
	}
	if *alone {
		subjects = subjects[:1]
	}
	r := race(name, plan{procs: 1, callers: c.callers, duration: time.Second, latency: true}, subjects...)
	_, peer := fastest(make([]string, len(r)), r)
	t.row(name, perSecond(1e9/r[0].ns), r[0].waits(), perSecond(1e9/peer.ns), peer.waits(), times(peer.ns/r[0].ns))
}

func sqlTable(selected func(string) bool) string {
	t := newTable("Work", "ratelimit", "p50, p99", "One upsert a call", "Its p50, p99", "Ratio")
	for _, d := range databases {
		for _, c := range sqlContests {
			if name := d.name + ", " + c.name; selected(name) {
				d.run(c, name, t)
			}
		}
	}
	return t.String()
}
