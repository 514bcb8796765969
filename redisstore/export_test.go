package redisstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// NewOnTestClock returns a store whose script takes the time from now, and whose keys
// outlive a test however slowly that clock moves. It adds a hook to client.
func NewOnTestClock(client redis.UniversalClient, now func() time.Time, opts ...Option) *Store {
	s := New(client, opts...)
	s.EditScript(
		"call('TIME')", "{ 0, (unpack_('<d', ARGV[#ARGV]:sub(-8))) }",
		"/ 1e6 + 1\n", "/ 1e6 + 600\n",
	)
	client.AddHook(stamp(now))
	return s
}

// EditScript replaces texts in the store's script, which are given as old and new in turn.
func (s *Store) EditScript(texts ...string) {
	s.counts = s.newLink(strings.NewReplacer(texts...).Replace(takeScript), probeCall())
	s.ledger.link = s.counts
}

// A stamp adds the time to the last argument of each script.
type stamp func() time.Time

func (now stamp) on(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
			last := &args[len(args)-1]
			*last = appendNumbers(slices.Clip((*last).([]byte)), now().UnixMicro())
		}
	}
}

func (stamp) DialHook(next redis.DialHook) redis.DialHook { return next }

func (now stamp) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { now.on(cmd); return next(ctx, cmd) }
}

func (now stamp) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { now.on(cmds...); return next(ctx, cmds) }
}

// Settle gives back what the store has borrowed, as it does for an idle key.
func (s *Store) Settle() {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for _, a := range s.ledger.accounts {
		s.ledger.settle(a.name, a.limit, a.loan)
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
