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

// A Store is a [ratelimit.Store] in a database. Make one with [Postgres] or [SQLite], and pass
// it to [ratelimit.WithStore]. Several limiters and caches may share one.
type Store struct {
	db       *sql.DB
	database database
	settings ratelimit.StoreSettings
	inUse    chan struct{} // holds a token for each connection that the store has
	sweeper  sweeper
}

// An Option configures a [Store]. One that is given a value it cannot use panics.
type Option func(*Store)

// maxPrefix keeps a key well within what PostgreSQL can index.
const maxPrefix = 1000

// WithPrefix sets the text that every key starts with. The default is "ratelimit:".
// Services that must not share counts need different prefixes.
func WithPrefix(prefix string) Option {
	if len(prefix) > maxPrefix {
		panic(fmt.Sprintf("sqlstore: WithPrefix: write at most %d bytes", maxPrefix))
	}
	return func(s *Store) { s.settings.Prefix = prefix }
}

// WithSecret hashes keys with HMAC-SHA-256 instead of SHA-256, so that a reader of the
// table cannot find an address by trying them all. Every server needs the same secret, and
// a new one starts every count afresh.
func WithSecret(secret []byte) Option {
	if len(secret) == 0 {
		panic("sqlstore: WithSecret: the secret is empty: pass 32 random bytes, or leave the option out")
	}
	secret = slices.Clone(secret)
	return func(s *Store) { s.settings.Secret = secret }
}

// WithTimeout sets how long the database may leave a statement unanswered, or a SQLite file may
// be locked, before the store is taken to be down. The default is 500 ms. Getting a connection has 2 s more.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond || timeout > time.Hour {
		panic(fmt.Sprintf("sqlstore: WithTimeout(%v): write from a millisecond to an hour, such as 500*time.Millisecond", timeout))
	}
	return func(s *Store) { s.settings.Timeout = timeout }
}

// newStore returns a store that runs the given number of transactions side by side, on at most
// the given number of connections. It still lacks its database.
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

// Settings implements [ratelimit.Store].
func (s *Store) Settings() ratelimit.StoreSettings {
	settings := s.settings
	settings.Secret = slices.Clone(settings.Secret)
	return settings
}
