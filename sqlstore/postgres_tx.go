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
	// pgLock locks the rows that exist, in the order of their keys. It then inserts an expired row
	// for each missing key, also in order. An insert waits only for a transaction that already has
	// all of its row locks, and is inserting or writing. So two transactions cannot deadlock.
	pgLock = `WITH found AS (
			SELECT key, value, expires, ctid AS place FROM ratelimit_v1
			WHERE key = ANY ($1::text::bytea[]) ORDER BY key FOR UPDATE
		), added AS (
			INSERT INTO ratelimit_v1 (key, value, expires)
			SELECT key, '', 0 FROM (SELECT unnest($1::text::bytea[]) AS key EXCEPT SELECT key FROM found) AS missing ORDER BY key
			ON CONFLICT DO NOTHING RETURNING key, value, expires, ctid
		)
		SELECT key, value, expires, place::text, clock_timestamp() FROM (TABLE found UNION ALL TABLE added) AS locked`

	pgRead = `SELECT $1::bytea, coalesce(value, ''), coalesce(expires, 0), clock_timestamp()
		FROM (SELECT) AS one LEFT JOIN ratelimit_v1 ON key = $1::bytea`

	pgLastOf = `SELECT key, value, expires FROM ratelimit_v1 WHERE key > $1 ORDER BY key OFFSET $2 LIMIT 1`

	// pgWrite and pgSweep are sent along with the COMMIT, so that locks are held for only one round
	// trip. Several statements in one text cannot have arguments, so the values are formatted in.
	// They are all numbers and hex digits, which cannot break out of their quotes.

	// pgWrite finds rows by their ctid, which does not change while they are locked.
	pgWrite = `UPDATE ratelimit_v1 SET value = decode(r.value, 'hex'), expires = r.expires
		FROM unnest('%s'::tid[], '%s'::text[], '%s'::bigint[]) AS r (place, value, expires) WHERE ctid = r.place;`

	// pgSweep skips locked rows, so it cannot deadlock whatever their order.
	pgSweep = `DELETE FROM ratelimit_v1 WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM ratelimit_v1 WHERE expires <= %[3]d AND ctid = ANY (ARRAY(
			SELECT ctid FROM ratelimit_v1 WHERE key > decode('%[1]x', 'hex') ORDER BY key LIMIT %[2]d
		)) FOR UPDATE SKIP LOCKED));`
)

// errOvertaken says that a transaction lacks a row, because another has added it at the same moment.
var errOvertaken = errors.New("another server has added one of the keys")

type pgTransaction struct {
	ctx    context.Context
	conn   *sql.Conn
	pooled bool // see [postgres]
}

// goOn tells the limiter that the last statement was answered, so that the next one gets a fresh
// timeout.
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

// query runs a statement, and returns its rows as [scanRows] does.
func (tx *pgTransaction) query(statement string, args []any, r *row, more ...any) ([]row, error) {
	run := func(ctx context.Context, args ...any) (*sql.Rows, error) {
		return tx.conn.QueryContext(ctx, statement, args...)
	}
	if tx.goOn(); tx.pooled {
		prepared, err := tx.conn.PrepareContext(tx.ctx, statement)
		if err != nil {
			return nil, err
		}
		defer func() { tx.goOn(); _ = prepared.Close() }() // if that fails, so does the next statement
		tx.goOn()
		run = prepared.QueryContext
	}
	rows, err := run(tx.ctx, args...)
	if err != nil {
		return nil, err
	}
	return scanRows(rows, r, more...)
}

func (tx *pgTransaction) lastOf(s stretch) ([]byte, error) {
	found, err := tx.query(pgLastOf, []any{s.after, s.n - 1}, new(row))
	if len(found) == 0 {
		return nil, err
	}
	return []byte(found[0].key), err
}

func (tx *pgTransaction) read(key string) (found []row, now time.Time, err error) {
	found, err = tx.query(pgRead, []any{[]byte(key)}, new(row), &now)
	return found, now, err
}

func (tx *pgTransaction) lock(keys []string) (found []row, now time.Time, err error) {
	list := array(keys, func(b []byte, key string) []byte { return hex.AppendEncode(append(b, `\\x`...), []byte(key)) })
	var r row
	found, err = tx.query(pgLock, []any{list}, &r, &r.ctid, &now) // the last row's time is the latest
	if err == nil && len(found) < len(keys) {
		err = errOvertaken
	}
	return found, now, err
}

func (tx *pgTransaction) commit(rows []row, sweeps []stretch, now time.Time) error {
	text := fmt.Appendf(nil, pgWrite,
		array(rows, func(b []byte, r row) []byte { return append(b, r.ctid...) }),
		array(rows, func(b []byte, r row) []byte { return hex.AppendEncode(b, r.value) }),
		array(rows, func(b []byte, r row) []byte { return strconv.AppendInt(b, r.expires, 10) }),
	)
	for _, s := range sweeps {
		text = fmt.Appendf(text, pgSweep, s.after, s.n, now.UnixMicro())
	}
	return tx.exec(string(append(text, "COMMIT"...)))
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
