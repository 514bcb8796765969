package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// Check tests that a limiter can use Redis, by writing a short-lived key through a script. Call it
// at start-up to find a mistake early; the store works without it.
//
// The error names the likely cause: the address, the password, the permissions, the version or the
// sharding. Check waits at most the store's timeout plus 2 s.
func (s *Store) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout+setUpTime)
	defer cancel()
	done := make(chan error, 1) // Update gets a goroutine, because only a *redis.Client can be made to obey a deadline
	go func() {
		done <- s.Update(ctx, []string{s.prefix + "v1:{0000}#check"}, func(time.Time, [][]byte) []ratelimit.Write {
			return []ratelimit.Write{{Value: []byte("check"), TTL: time.Second}}
		})
	}()
	select {
	case <-ctx.Done():
		return explain(ctx.Err())
	case err := <-done:
		if err == nil && s.layout.Load() == byKey {
			return errors.New("redisstore: check the sharding: a script did not see keys with its own hash tag, so each key needs a command of its own: " +
				"set the proxy's hash tag to {}, unless Redis is full and evicts new keys")
		}
		return err
	}
}

// causes maps words in an error from Redis to what the operator should check. The first match
// counts.
var causes = []struct {
	words  []string
	advice string
}{
	{[]string{"NOAUTH", "WRONGPASS", "invalid password", "without any password"}, "the password and the user name"},
	{
		[]string{"NOPERM", "executing the script can't", "ACL failure"},
		"the permissions: the user needs the keys of the prefix and +evalsha +eval +time +mget +set, and what the client's options use",
	},
	{[]string{"MOVED ", "ASK "}, "the sharding: the address is one node of a Cluster, which needs redis.NewClusterClient"},
	{[]string{"cluster support disabled"}, "the sharding: the address is not a Cluster, so use redis.NewClient"},
	{[]string{"READONLY", "read only replica"}, "the address: it is that of a replica"},
	{[]string{"unknown command", "Unknown Redis command", "non deterministic"}, "the version: the server must run Lua scripts as Redis 6.2 or later does"},
}

// explain adds to err what the operator should check.
func explain(err error) error {
	if errors.Is(err, redis.ErrClosed) {
		return closedError{err}
	}
	for _, cause := range causes {
		for _, words := range cause.words {
			if strings.Contains(err.Error(), words) {
				return fmt.Errorf("redisstore: check %s: %w", cause.advice, err)
			}
		}
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return fmt.Errorf("redisstore: check the address, and whether it needs TLS: %w", err)
	}
	return fmt.Errorf("redisstore: %w", err)
}

// A closedError also matches [os.ErrClosed], which tells the limiter to stop probing.
type closedError struct{ error }

func (e closedError) Unwrap() error      { return e.error }
func (closedError) Is(target error) bool { return target == os.ErrClosed }
