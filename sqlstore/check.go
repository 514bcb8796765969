package sqlstore

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// setUpTime is what a limiter gives a new connection, on top of the timeout.
	setUpTime = 2 * time.Second

	// lastWord is how long an Update that has run out of time has to say what it was waiting for.
	lastWord = 100 * time.Millisecond
)

// Check tries all that a limiter does with the database, so that a program can learn of a
// mistake as it starts. It makes the table if that is missing. Its error names the cause, such as
// the address, the password or the permissions. It waits about as long as a call on a new connection would.
func (s *Store) Check(ctx context.Context) error {
	patience := s.settings.Timeout + setUpTime
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	done := make(chan error, 1) // not every driver keeps a deadline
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

// An alias is an error that also counts as another, which tells the limiter what to do about it.
type alias struct {
	error
	also error
}

func (e alias) Unwrap() []error { return []error{e.error, e.also} }
