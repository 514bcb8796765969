package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

// PostgresTable is the statement that makes the store's table in PostgreSQL. The store runs it
// on first use. If the application's role may not create tables, run it in a migration, and
// grant that role SELECT, INSERT, UPDATE and DELETE on the table.
const PostgresTable = `CREATE TABLE IF NOT EXISTS ratelimit_v1 (
	key     bytea PRIMARY KEY,
	value   bytea NOT NULL,
	expires bigint NOT NULL
) WITH (fillfactor = 70)`

// Postgres returns a store in a PostgreSQL database, for servers to share. It makes no connection;
// see [Store.Check]. It panics if db is nil.
//
// The caller still owns db, and may use it and close it. The store usually takes one or two of its
// connections, and never more than four.
func Postgres(db *sql.DB, opts ...Option) *Store {
	// A default pool keeps two idle connections, so a third would be opened again and again.
	s := newStore(db, 2, 4, opts)
	timeout := s.settings.Timeout.Milliseconds()
	s.database = &postgres{begin: fmt.Sprintf(pgBegin, 2*timeout, (timeout+1)/2)}
	return s
}

const (
	// pgBegin starts a transaction. It has no arguments, so a driver sends it all in one round
	// trip.
	//
	//   - The first two timeouts make a frozen server lose its connection and its locks, whether it
	//     froze between statements or during a reply.
	//   - A lock on the whole table is waited for before statement_timeout is set. The limiter
	//     hears nothing during that wait, and so treats it as an outage.
	//   - A wait for rows is cut off at half of the store's timeout and then retried, so that it
	//     does not look like an outage.
	//   - enable_seqscan keeps a plan that was made for an empty table from scanning a large one.
	pgBegin = `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL idle_in_transaction_session_timeout = %[1]d; SET LOCAL tcp_user_timeout = %[1]d;
		SET LOCAL lock_timeout = %[1]d; LOCK ratelimit_v1 IN ROW EXCLUSIVE MODE;
		SET LOCAL statement_timeout = %[2]d; SET LOCAL enable_seqscan = off`

	// IF NOT EXISTS alone fails when servers start together. The lock's number is "ratelimi" in ASCII.
	pgCreate = `BEGIN; SELECT pg_advisory_xact_lock(8241996772024085865); ` + PostgresTable + `; COMMIT`
)

// maxLockWait is how long a transaction tries to get rows that others hold.
const maxLockWait = 2 * time.Second

type postgres struct {
	begin string

	// pooled is set once the store finds that a pooler does not keep prepared statements with their
	// client, as with PgBouncer before version 1.21. From then on, each statement is prepared
	// inside the transaction that uses it.
	pooled atomic.Bool
}

// sqlState returns PostgreSQL's code for an error, or "" if the error is not from the server.
func sqlState(err error) string {
	if e, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return e.SQLState()
	}
	return ""
}

func (p *postgres) transact(ctx context.Context, conn *sql.Conn, body func(transaction) error) error {
	tx := &pgTransaction{ctx: ctx, conn: conn}
	for began, created := time.Now(), false; ; {
		tx.pooled = p.pooled.Load()
		_, err := conn.ExecContext(ctx, p.begin)
		if err == nil {
			err = body(tx)
		}
		switch state := sqlState(err); {
		case err == nil || ctx.Err() != nil:
			return err
		case state == "57014" || errors.Is(err, errOvertaken): // a wait for rows timed out, or another server added a row
			if time.Since(began) >= maxLockWait {
				return fmt.Errorf("%w: %w", ratelimit.ErrBusy, err)
			}
			err = tx.rollback()
		case state == "42P01" && !created: // there is no table
			created, err = true, tx.exec("ROLLBACK; "+pgCreate)
		case (state == "26000" || state == "42P05") && !tx.pooled: // a prepared statement is missing, or is there already
			p.pooled.Store(true)
			err = tx.rollback()
		case state == "" || state == "25P03" || strings.HasPrefix(state, "57P") || strings.HasPrefix(state, "08"):
			// The connection has broken, or the server has ended the session.
			return alias{err, driver.ErrBadConn}
		}
		if err != nil {
			return err
		}
		tx.goOn()
	}
}

func (*postgres) advice(err error) string {
	switch state := sqlState(err); state {
	case "28000", "28P01":
		return "the password and the user name"
	case "3D000":
		return "the name of the database"
	case "42501", "3F000":
		return "the permissions: the role needs SELECT, INSERT, UPDATE and DELETE on the table that sqlstore.PostgresTable makes, in a schema of its search_path"
	case "25006":
		return "the address: the database is a replica, or is read-only"
	case "53100":
		return "the database's disk"
	case "53300":
		return "the database's limit on connections"
	case "55P03":
		return "who has locked the table ratelimit_v1"
	case "42601", "42704", "42883", "0A000":
		return "the version: the server must be a PostgreSQL that is still supported"
	case "":
		if _, ok := errors.AsType[net.Error](err); ok {
			return "the address, and whether it needs TLS"
		}
		if strings.Contains(err.Error(), "syntax error") {
			return "the driver: a SQLite database needs sqlstore.SQLite"
		}
	}
	return ""
}
