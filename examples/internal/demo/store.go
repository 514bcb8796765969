package demo

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	_ "modernc.org/sqlite" // the driver named sqlite

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/sqlstore"
)

const storeForms = "redis://127.0.0.1:6379, postgres://user:password@127.0.0.1/database or sqlite:limits.db"

// Store is what the command line says about a store.
type Store struct {
	url     string
	timeout time.Duration
}

// StoreFlags declares -store and -store-timeout, and their other names -redis and -redis-timeout.
func StoreFlags() *Store {
	s := new(Store)
	flag.StringVar(&s.url, "store", "", "the `URL` of a store for the counts, such as "+storeForms)
	flag.StringVar(&s.url, "redis", "", "the same as -store `URL`")
	flag.DurationVar(&s.timeout, "store-timeout", 500*time.Millisecond, "how long the store may be silent before the server goes on from memory")
	flag.DurationVar(&s.timeout, "redis-timeout", 500*time.Millisecond, "the same as -store-timeout")
	return s
}

type checkedStore interface {
	ratelimit.Store
	Check(context.Context) error
}

// Open returns the store, whose keys start with prefix, or nil without -store. A store
// that does not work yet is no error, but its cause is logged.
func (s *Store) Open(prefix string) (ratelimit.Store, error) {
	if s.url == "" {
		return nil, nil
	}
	if s.timeout < time.Millisecond || s.timeout > time.Hour {
		return nil, errors.New("-store-timeout: write from 1ms to 1h")
	}
	store, err := s.open(prefix)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL, which may hold a password
	}
	if err != nil {
		return nil, fmt.Errorf("-store: %w: write a URL such as %s", err, storeForms)
	}
	if err := store.Check(context.Background()); err != nil {
		log.Printf("counting in memory until the store works: %v", err)
	}
	return store, nil
}

func (s *Store) open(prefix string) (checkedStore, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(s.url), ":")
	inSQL := []sqlstore.Option{sqlstore.WithPrefix(prefix), sqlstore.WithTimeout(s.timeout)}
	switch scheme = strings.ToLower(scheme); scheme {
	case "redis", "rediss", "unix":
		opts, err := redis.ParseURL(scheme + ":" + rest)
		if err != nil {
			return nil, err
		}
		logging.Disable() // the client would log every failed dial; the limiter logs an outage once
		return redisstore.New(redis.NewClient(opts), redisstore.WithPrefix(prefix), redisstore.WithTimeout(s.timeout)), nil
	case "postgres", "postgresql":
		config, err := pgx.ParseConfig(scheme + ":" + rest)
		if err != nil {
			return nil, cmp.Or(errors.Unwrap(err), err)
		}
		return sqlstore.Postgres(stdlib.OpenDB(*config), inSQL...), nil
	case "sqlite":
		path := strings.TrimPrefix(rest, "//")
		if path == "" {
			return nil, errors.New("it names no file")
		}
		db, err := sql.Open("sqlite", path)
		if err != nil {
			return nil, err
		}
		return sqlstore.SQLite(db, inSQL...), nil
	}
	return nil, errors.New("the kind of store is not known")
}
