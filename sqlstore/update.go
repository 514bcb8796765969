package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A database is what differs between PostgreSQL and SQLite.
type database interface {
	// transact begins a transaction on conn and calls body, which must end it unless it fails.
	// It may do so again after a failure that it can mend, such as a missing table.
	transact(ctx context.Context, conn *sql.Conn, body func(transaction) error) error

	// advice says what the operator should check after err, or returns "".
	advice(err error) string
}

// A transaction is one change of the table. Its methods are called in this order.
type transaction interface {
	// lastOf returns the last key of a stretch, or nil if the table ends within it.
	lastOf(s stretch) ([]byte, error)

	// read returns the row of a key, if it has one, and the time. It may take no lock.
	read(key string) (rows []row, now time.Time, err error)

	// lock locks keys against other writers, whether or not they have rows. It returns their rows,
	// and the time at which it had all the locks.
	lock(keys []string) (rows []row, now time.Time, err error)

	// commit writes rows, deletes the other rows in sweeps that have expired by now, and commits.
	commit(rows []row, sweeps []stretch, now time.Time) error

	// rollback ends a transaction that has nothing to keep.
	rollback() error
}

// A row is one row of the table.
type row struct {
	key     string
	value   []byte
	expires int64  // in Unix microseconds
	ctid    string // its physical address, in PostgreSQL only
}

// Update implements [ratelimit.Store]. The limiter calls it, and programs have no need to. It runs
// one transaction, which locks the keys, writes them, and may delete some expired rows.
func (s *Store) Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []ratelimit.Write) error {
	return s.explain(s.withConn(ctx, func(conn *sql.Conn) error {
		return s.database.transact(ctx, conn, func(tx transaction) error { return s.update(tx, keys, change) })
	}))
}

func (s *Store) update(tx transaction, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
	if len(keys) == 1 { // a single key is usually only read, and by every server, so try without a lock first
		found, now, err := tx.read(keys[0])
		if err != nil {
			return err
		}
		if rows, _ := apply(change, keys, found, now); len(rows) == 0 {
			return tx.rollback()
		}
	}
	sweeps, err := s.sweeper.round(tx, keys[0])
	if err != nil {
		return err
	}
	found, now, err := tx.lock(keys)
	if err != nil {
		return err
	}
	rows, newKeys := apply(change, keys, found, now)
	if len(rows) == 0 {
		return tx.rollback()
	}
	return tx.commit(rows, append(sweeps, s.sweeper.paidFor(newKeys)...), now)
}

// apply calls change with the values that keys have in found. It returns the rows to write,
// and the keys that had no live row.
func apply(change func(time.Time, [][]byte) []ratelimit.Write, keys []string, found []row, now time.Time) (rows []row, newKeys []string) {
	byKey := make(map[string]row, len(found))
	for _, r := range found {
		byKey[r.key] = r
	}
	values := make([][]byte, len(keys))
	for i, key := range keys {
		if r := byKey[key]; r.expires > now.UnixMicro() {
			values[i] = r.value
		} else {
			newKeys = append(newKeys, key)
		}
	}
	writes := change(now, values)
	rows = make([]row, len(writes))
	for i, w := range writes {
		key := keys[w.Index]
		rows[i] = row{key, w.Value, now.Add(w.TTL).UnixMicro() + 1, byKey[key].ctid}
	}
	return rows, newKeys
}

// withConn calls use with one of the pool's connections. If use fails, the connection is
// closed: it may be inside a transaction, or lead to a server that is no longer the primary.
func (s *Store) withConn(ctx context.Context, use func(*sql.Conn) error) error {
	connected := ratelimit.Connecting(ctx)
	select {
	case s.inUse <- struct{}{}:
		defer func() { <-s.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	clean := false
	defer func() {
		if !clean {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // the way to take it out of the pool
		}
		_ = conn.Close()
	}()
	connected()
	err = use(conn)
	clean = err == nil
	return err
}

// scanRows reads and closes rows. It scans the table's columns into r and any others into more,
// and returns a copy of r for each row.
func scanRows(rows *sql.Rows, r *row, more ...any) ([]row, error) {
	defer rows.Close()
	var all []row
	for columns := append([]any{&r.key, &r.value, &r.expires}, more...); rows.Next(); all = append(all, *r) {
		if err := rows.Scan(columns...); err != nil {
			return nil, err
		}
	}
	return all, rows.Err()
}
