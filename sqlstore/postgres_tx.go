package sqlstore

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// This locks the rows that are there, in the order of their keys, and then adds expired ones for
	// the other keys, in order too. An insert waits only for a transaction that has all of its
	// locks, and is inserting or writing. So no two transactions can wait for each other.
	pgLock = `WITH found AS (
			SELECT key, value, expires, ctid AS place FROM ratelimit_v1
			WHERE key = ANY ($1::text::bytea[]) ORDER BY key FOR UPDATE
		), added AS (
			INSERT INTO ratelimit_v1 (key, value, expires)
			SELECT key, '', 0 FROM (SELECT unnest($1::text::bytea[]) AS key EXCEPT SELECT key FROM found) AS missing ORDER BY key
			ON CONFLICT DO NOTHING RETURNING key, value, expires, ctid
		)
		SELECT key, value, expires, place::text, clock_timestamp() FROM (TABLE found UNION ALL TABLE added) AS locked`

	// This waits for no lock, and leaves the transaction's own rows where they are.
	pgSweep = `WITH seen AS (SELECT key, expires FROM ratelimit_v1 WHERE key > $1 ORDER BY key LIMIT $2),
		gone AS (DELETE FROM ratelimit_v1 WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM ratelimit_v1
			WHERE key = ANY (ARRAY(SELECT key FROM seen WHERE expires <= $3 EXCEPT SELECT unnest($4::text::bytea[]))) AND expires <= $3
			FOR UPDATE SKIP LOCKED)))
		SELECT (SELECT count(*) FROM seen), (SELECT key FROM seen ORDER BY key DESC LIMIT 1)`

	// The rows stand in the text, so that their locks are held for one round trip and not two. They
	// are all numbers and hex digits, which cannot end the quotes. A row that is locked keeps its place.
	pgCommit = `UPDATE ratelimit_v1 SET value = decode(r.value, 'hex'), expires = r.expires
		FROM unnest('%s'::tid[], '%s'::text[], '%s'::bigint[]) AS r (place, value, expires) WHERE ctid = r.place;
		COMMIT`
)

// errOvertaken says that a transaction lacks a row, because another has added it at the same moment.
var errOvertaken = errors.New("another server has added one of the keys")

type pgTransaction struct {
	ctx    context.Context
	conn   *sql.Conn
	pooled bool   // see [postgres]
	keys   string // that it has locked, as an array
}

// goOn tells the limiter that the last statement was answered, so that the next has a timeout of its own.
func (tx *pgTransaction) goOn() {
	if tx.ctx.Err() == nil {
		ratelimit.Connecting(tx.ctx)()
	}
}

func (tx *pgTransaction) exec(statements string) error {
	tx.goOn()
	_, err := tx.conn.ExecContext(tx.ctx, statements)
	return err
}

// query runs a statement, and has scan read and close its rows.
func (tx *pgTransaction) query(statement string, scan func(*sql.Rows) error, args ...any) error {
	run := func(ctx context.Context, args ...any) (*sql.Rows, error) {
		return tx.conn.QueryContext(ctx, statement, args...)
	}
	if tx.goOn(); tx.pooled {
		prepared, err := tx.conn.PrepareContext(tx.ctx, statement)
		if err != nil {
			return err
		}
		defer func() { tx.goOn(); _ = prepared.Close() }() // if that fails, so does the next statement
		tx.goOn()
		run = prepared.QueryContext
	}
	rows, err := run(tx.ctx, args...)
	if err != nil {
		return err
	}
	return scan(rows)
}

func (tx *pgTransaction) lock(keys []string) (found []row, now time.Time, err error) {
	tx.keys = array(keys, func(b []byte, key string) []byte { return hex.AppendEncode(append(b, `\\x`...), []byte(key)) })
	err = tx.query(pgLock, func(rows *sql.Rows) (err error) {
		var r row
		found, err = scanRows(rows, &r, &r.place, &now) // the last row's time is the latest
		return err
	}, tx.keys)
	if err == nil && len(found) < len(keys) {
		err = errOvertaken
	}
	return found, now, err
}

func (tx *pgTransaction) sweep(after []byte, n int, now time.Time) (seen int, last []byte, err error) {
	err = tx.query(pgSweep, func(rows *sql.Rows) (err error) {
		if rows.Next() {
			err = rows.Scan(&seen, &last)
		}
		return errors.Join(err, rows.Close(), rows.Err())
	}, after, n, now.UnixMicro(), tx.keys)
	return seen, last, err
}

func (tx *pgTransaction) commit(rows []row) error {
	return tx.exec(fmt.Sprintf(pgCommit,
		array(rows, func(b []byte, r row) []byte { return append(b, r.place...) }),
		array(rows, func(b []byte, r row) []byte { return hex.AppendEncode(b, r.value) }),
		array(rows, func(b []byte, r row) []byte { return strconv.AppendInt(b, r.expires, 10) }),
	))
}

func (tx *pgTransaction) rollback() error { return tx.exec("ROLLBACK") }

// array returns PostgreSQL's text for an array. Not every driver can send a slice.
func array[T any](items []T, appendText func([]byte, T) []byte) string {
	b := append(make([]byte, 0, 128*len(items)), '{')
	for i, item := range items {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(appendText(append(b, '"'), item), '"')
	}
	return string(append(b, '}'))
}
