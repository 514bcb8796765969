package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/sqlstore"
)

func ExamplePostgres() {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		log.Fatal(err)
	}
	store := sqlstore.Postgres(db)
	if err := store.Check(context.Background()); err != nil {
		log.Print(err) // names the cause; the limiter counts in memory until it is mended
	}
	l := ratelimit.New(ratelimit.WithStore(store))

	fmt.Println(l.Bucket("month", ratelimit.PerMonth(10_000)).Allow("acme"))
}

func ExampleSQLite() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	for range 2 { // as if the program were restarted
		db, err := sql.Open("sqlite", filepath.Join(dir, "limits.db")) // import _ "modernc.org/sqlite"
		if err != nil {
			panic(err)
		}
		l := ratelimit.New(ratelimit.WithStore(sqlstore.SQLite(db)))

		fmt.Println(l.Bucket("exports", ratelimit.PerDay(1)).Allow("acme"))
		_ = db.Close()
	}
	// Output:
	// true
	// false
}
