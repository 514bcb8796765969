package redisstore

import (
	"maps"
	"strings"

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
	open := maps.Clone(s.ledger.accounts)
	s.ledger.mu.Unlock()
	for hash, a := range open {
		s.ledger.close(hash, a)
	}
}
