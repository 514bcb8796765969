package redisstore

import (
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// NewOnTestClock returns a store whose script takes the time from the list
// "clock", and whose keys outlive a test however slowly that clock moves.
func NewOnTestClock(client redis.UniversalClient, opts ...Option) *Store {
	s := New(client, opts...)
	script := strings.NewReplacer(
		"call('TIME')", "call('LRANGE', 'clock', 0, 1)",
		"/ 1e6 + 1\n", "/ 1e6 + 600\n",
	).Replace(takeScript)
	s.counts = s.newLink(script, probeCall())
	s.ledger.link = s.counts
	return s
}

// Settle gives back what the store has borrowed, as it does for an idle key.
func (s *Store) Settle() {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for _, a := range s.ledger.accounts {
		s.ledger.settle(a.name, a.rate, a.loan)
		a.loan = loan{}
	}
}

// Age makes the store's loans older by d.
func (s *Store) Age(d time.Duration) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for _, a := range s.ledger.accounts {
		a.borrowed.at = a.borrowed.at.Add(-d)
	}
}
