package sqlstore

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// setUpTime is how long the limiter lets a new connection take; see [ratelimit.Connecting].
	setUpTime = 2 * time.Second

	// lastWord is how much longer Check waits for an Update that has timed out, whose own error
	// says more than a bare timeout.
	lastWord = 100 * time.Millisecond
)

// Check tests that a limiter can use the database, by reading, writing and deleting rows. It
// creates the table if that is missing. Call it at start-up to find a mistake early; the store
// works without it.
//
// The error names the likely cause, such as the address, the password or the permissions. Check
// waits at most about the store's timeout plus 2 s.
func (s *Store) Check(ctx context.Context) error {
	patience := s.settings.Timeout + setUpTime
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	done := make(chan error, 1) // Update gets a goroutine, because not every driver obeys a deadline
	go func() {
		done <- s.Update(ctx, []string{s.settings.Prefix + "v1:{0000}#check"}, func(time.Time, [][]byte) []ratelimit.Write {
			s.sweeper.hurry() // so that it deletes too
			return []ratelimit.Write{{Value: []byte("check"), TTL: time.Second}}
		})
	}()
	select {
	case <-time.After(patience + lastWord):
		return s.explain(context.DeadlineExceeded)
	case err := <-done:
		return err
	}
}

// explain adds to an error what the operator should check.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	if err.Error() == "sql: database is closed" { // database/sql does not export that error
		return fmt.Errorf("sqlstore: %w", alias{err, os.ErrClosed})
	}
	if advice := s.database.advice(err); advice != "" {
		return fmt.Errorf("sqlstore: check %s: %w", advice, err)
	}
	return fmt.Errorf("sqlstore: %w", err)
}

// An alias is an error that also matches a second one, which tells the limiter how to handle it.
type alias struct {
	error
	also error
}

func (e alias) Unwrap() []error { return []error{e.error, e.also} }
