// Package sqlstore keeps a limiter's counts in a database: in PostgreSQL, so that many
// servers share them, or in SQLite, so that they outlast a restart.
//
//	l := ratelimit.New(ratelimit.WithStore(sqlstore.Postgres(db)))
//
// The store works on the program's own [sql.DB], and imports no driver. It makes its table on
// first use, removes expired rows as calls go on, and needs no closing.
package sqlstore

import (
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit"
)

// A Store is a [ratelimit.Store] in a database. Make one with [Postgres] or [SQLite], and pass it
// to [ratelimit.WithStore]. It is safe for concurrent use, and several limiters and caches may
// share one.
type Store struct {
	db       *sql.DB
	database database
	settings ratelimit.StoreSettings
	inUse    chan struct{} // a semaphore for the connections that the store may use
	sweeper  sweeper
}

// An Option configures a [Store]. An option that is given a value it cannot use panics.
type Option func(*Store)

// maxPrefix keeps a key well within what PostgreSQL can index.
const maxPrefix = 1000

// WithPrefix sets the text that the key of every row starts with. The default is "ratelimit:".
// Services that must not share counts need different prefixes. It panics if prefix is longer than
// 1,000 bytes.
func WithPrefix(prefix string) Option {
	if len(prefix) > maxPrefix {
		panic(fmt.Sprintf("sqlstore: WithPrefix: write at most %d bytes", maxPrefix))
	}
	return func(s *Store) { s.settings.Prefix = prefix }
}

// WithSecret hashes users' keys with HMAC-SHA-256, so that someone who can read the table cannot
// find an address by trying them all. By default there is no secret, and the hash is plain SHA-256.
// Every server needs the same secret, and changing it starts every count afresh. It panics if
// secret is empty.
func WithSecret(secret []byte) Option {
	if len(secret) == 0 {
		panic("sqlstore: WithSecret: the secret is empty: pass 32 random bytes, or leave the option out")
	}
	secret = slices.Clone(secret)
	return func(s *Store) { s.settings.Secret = secret }
}

// WithTimeout sets how long the database may leave a statement unanswered, or a SQLite file may
// stay locked, before the limiter treats the store as down. The default is 500 ms, and getting a
// connection may take 2 s more. It panics unless timeout is from a millisecond to an hour.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond || timeout > time.Hour {
		panic(fmt.Sprintf("sqlstore: WithTimeout(%v): write from a millisecond to an hour, such as 500*time.Millisecond", timeout))
	}
	return func(s *Store) { s.settings.Timeout = timeout }
}

// newStore returns a store that runs parallel transactions for calls at once, on at most the given
// number of connections. The caller sets its database field.
func newStore(db *sql.DB, parallel, connections int, opts []Option) *Store {
	if db == nil {
		panic("sqlstore: the database is nil: pass one from sql.Open")
	}
	s := &Store{db: db, inUse: make(chan struct{}, connections)}
	s.settings = ratelimit.StoreSettings{Prefix: "ratelimit:", Timeout: 500 * time.Millisecond, Parallel: parallel}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Settings implements [ratelimit.Store]. It gives the limiter the store's prefix, secret and
// timeout, and how many transactions to run at once.
func (s *Store) Settings() ratelimit.StoreSettings {
	settings := s.settings
	settings.Secret = slices.Clone(settings.Secret)
	return settings
}
