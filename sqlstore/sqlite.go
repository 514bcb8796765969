package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"time"
)

// SQLite returns a store in a SQLite database, so that counts outlast a restart. Processes on one
// machine may share the file. It makes no connection; see [Store.Check]. It panics if db is nil.
//
// The caller still owns db, and may use it and close it. The store takes one of its connections at
// a time. The database must be a file, not in memory. If it has no tables yet, the store puts it in
// WAL mode.
func SQLite(db *sql.DB, opts ...Option) *Store {
	s := newStore(db, 1, 1, opts)
	s.database = new(sqlite)
	return s
}

const sqliteTable = `CREATE TABLE IF NOT EXISTS ratelimit_v1 (
	key     BLOB PRIMARY KEY,
	value   BLOB NOT NULL,
	expires INTEGER NOT NULL
) WITHOUT ROWID`

// SQLite does not queue the processes that want its lock, so each retries every retryPause. A
// process that has been writing for longestTurn pauses for gap, so that another can get the lock.
const (
	retryPause  = time.Millisecond
	gap         = 3 * retryPause
	longestTurn = 100 * time.Millisecond
)

// sqlite is the database for SQLite. It needs no mutex, because its store uses one connection at a
// time.
type sqlite struct {
	turnBegan, lastEnded time.Time
}

func (d *sqlite) transact(ctx context.Context, conn *sql.Conn, body func(transaction) error) (err error) {
	d.giveWay()
	defer func() { d.lastEnded = time.Now() }()
	tx := &sqliteTransaction{ctx, conn}

	// Turn off SQLite's own wait for a lock. It cannot be cancelled, and retries too seldom to hit
	// a gap.
	var busyTimeout int
	if err := tx.scan("PRAGMA busy_timeout", nil, &busyTimeout); err != nil {
		return err
	}
	if busyTimeout != 0 {
		if err := tx.exec("PRAGMA busy_timeout = 0"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, tx.exec("PRAGMA busy_timeout = "+strconv.Itoa(busyTimeout))) }()
	}

	try := func() error {
		if err := tx.exec("BEGIN IMMEDIATE"); err != nil { // which locks the whole file
			return err
		}
		return body(tx)
	}
	if err = try(); err != nil && strings.Contains(err.Error(), "no such table") {
		if err = tx.createTable(); err == nil {
			err = try()
		}
	}
	return err
}

// giveWay pauses if this process has had the file for too long.
func (d *sqlite) giveWay() {
	if idle := time.Since(d.lastEnded); idle >= gap || time.Since(d.turnBegan) >= longestTurn {
		time.Sleep(gap - idle)
		d.turnBegan = time.Now()
	}
}

var errNoFile = errors.New("the database is in memory, where each connection has one of its own: open a file, or use no store")

// sqliteCauses maps words in an error to what the operator should check. SQLite's messages are the
// same in every driver.
var sqliteCauses = [...]struct{ words, advice string }{
	{lockedWords, "who keeps the file locked"},
	{"disk is full", "the room on the disk"},
	{"disk I/O error", "the disk"},
	{"readonly database", "the permissions: the process must be able to write the file and its folder"},
	{"unable to open", "the path: its folder must exist, and the process must be able to write there"},
	{"not a database", "the path: the file is not a SQLite database"},
	{"malformed", "the file, which is damaged"},
	{`"PRAGMA"`, "the driver: a PostgreSQL database needs sqlstore.Postgres"},
}

const lockedWords = "is locked"

func (*sqlite) advice(err error) string {
	for _, cause := range sqliteCauses {
		if strings.Contains(err.Error(), cause.words) {
			return cause.advice
		}
	}
	return ""
}

type sqliteTransaction struct {
	ctx  context.Context
	conn *sql.Conn
}

// retry calls run again while it finds the file locked, until the transaction's context ends. run
// gets a context that cannot be cancelled: statements are quick, and a driver would start a
// goroutine to watch each.
func (tx *sqliteTransaction) retry(run func(context.Context) error) error {
	for {
		err := run(context.WithoutCancel(tx.ctx))
		if err == nil || !strings.Contains(err.Error(), lockedWords) || tx.ctx.Err() != nil {
			return err
		}
		time.Sleep(retryPause)
	}
}

func (tx *sqliteTransaction) exec(statement string, args ...any) error {
	return tx.retry(func(ctx context.Context) error {
		_, err := tx.conn.ExecContext(ctx, statement, args...)
		return err
	})
}

// scan runs a statement that gives one row.
func (tx *sqliteTransaction) scan(statement string, args []any, columns ...any) error {
	return tx.retry(func(ctx context.Context) error {
		return tx.conn.QueryRowContext(ctx, statement, args...).Scan(columns...)
	})
}

// createTable ends a transaction that has found no table, and makes it.
func (tx *sqliteTransaction) createTable() error {
	var file string
	var tables int
	err := errors.Join(tx.rollback(), tx.scan(
		"SELECT file, (SELECT count(*) FROM sqlite_master) FROM pragma_database_list WHERE name = 'main'", nil, &file, &tables))
	switch {
	case err != nil:
		return err
	case file == "":
		return errNoFile
	case tables == 0: // the mode stays with the file, so it is not ours to change in a database that holds other data
		if err := tx.scan("PRAGMA journal_mode = WAL", nil, new(string)); err != nil {
			return err
		}
	}
	return tx.exec(sqliteTable)
}

func (tx *sqliteTransaction) lastOf(s stretch) (last []byte, err error) {
	err = tx.scan("SELECT (SELECT key FROM ratelimit_v1 WHERE key > ? ORDER BY key LIMIT 1 OFFSET ?)", []any{s.after, s.n - 1}, &last)
	return last, err
}

func (tx *sqliteTransaction) read(key string) ([]row, time.Time, error) {
	return tx.lock([]string{key})
}

func (tx *sqliteTransaction) lock(keys []string) (found []row, now time.Time, err error) {
	args := make([]any, len(keys))
	for i, key := range keys {
		args[i] = []byte(key)
	}
	err = tx.retry(func(ctx context.Context) error {
		rows, err := tx.conn.QueryContext(ctx, "SELECT key, value, expires FROM ratelimit_v1 WHERE key IN ("+list("?", len(keys))+")", args...)
		if err == nil {
			found, err = scanRows(rows, new(row))
		}
		return err
	})
	return found, time.Now().Round(0), err
}

func (tx *sqliteTransaction) commit(rows []row, sweeps []stretch, now time.Time) error {
	for _, s := range sweeps { // first, so that a full disk gets room for the writes
		const sweep = `DELETE FROM ratelimit_v1 WHERE key IN (
			SELECT key FROM (SELECT key, expires FROM ratelimit_v1 WHERE key > ? ORDER BY key LIMIT ?) WHERE expires <= ?)`
		if err := tx.exec(sweep, s.after, s.n, now.UnixMicro()); err != nil {
			return err
		}
	}
	args := make([]any, 0, 3*len(rows))
	for _, r := range rows {
		args = append(args, []byte(r.key), r.value, r.expires)
	}
	// A driver may send an empty value as NULL.
	if err := tx.exec("INSERT OR REPLACE INTO ratelimit_v1 (key, value, expires) VALUES "+list("(?, ifnull(?, x''), ?)", len(rows)), args...); err != nil {
		return err
	}
	return tx.exec("COMMIT")
}

func (tx *sqliteTransaction) rollback() error { return tx.exec("ROLLBACK") }

// list returns item n times, with commas between.
func list(item string, n int) string { return strings.TrimPrefix(strings.Repeat(","+item, n), ",") }
