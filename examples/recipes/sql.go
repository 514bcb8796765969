package recipes

import (
	"context"
	"database/sql"
	"log"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver named pgx
	_ "modernc.org/sqlite"             // the driver named sqlite

	"github.com/ratelimit/ratelimit/sqlstore"
)

// postgresStore returns a store for ratelimit.WithStore, on the database at a URL such as
// postgres://app:password@127.0.0.1/app.
// secret comes from your configuration, and is the same on every server. Make it once, with: openssl rand -hex 32
func postgresStore(ctx context.Context, databaseURL string, secret []byte) (*sqlstore.Store, error) {
	db, err := sql.Open("pgx", databaseURL) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		return nil, err
	}
	store := sqlstore.Postgres(db, sqlstore.WithSecret(secret))
	if err := store.Check(ctx); err != nil {
		log.Print(err) // start anyway: the limiter counts in memory until the database works
	}
	return store, nil
}

// sqliteStore returns a store for ratelimit.WithStore, in a file such as /var/lib/app/limits.db.
func sqliteStore(file string) (*sqlstore.Store, error) {
	db, err := sql.Open("sqlite", file) // import _ "modernc.org/sqlite"
	if err != nil {
		return nil, err
	}
	return sqlstore.SQLite(db), nil
}
