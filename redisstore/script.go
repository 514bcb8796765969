package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// A script is Lua that takes one argument and returns one string.
type script struct{ source, sha string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

var (
	//go:embed count.lua
	countSource string
	//go:embed update.lua
	updateSource string

	countScript, updateScript = newScript(countSource), newScript(updateSource)
)

// CountScript is called by the limiter, and programs have no need of it. It returns a function that
// has Redis decide the common calls in one round trip. If the limiter asks for a version of the
// script that this release lacks, CountScript returns nil, and the limiter uses only
// [Store.Update].
func (s *Store) CountScript(version int) func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error) {
	if version != 2 {
		return nil
	}
	return func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error) {
		return s.run(ctx, &s.count, keys, args)
	}
}

// run runs a script once for each list of keys, with the matching argument, and returns a reply or
// an error for each run. It sends the script's hash first, and its source if Redis does not know
// that.
func (s *Store) run(ctx context.Context, sc *script, keys [][]string, args [][]byte) ([]string, []error) {
	replies, errs := make([]string, len(keys)), make([]error, len(keys))
	layout, err := s.learnLayout(ctx)
	open := make([]int, 0, len(keys))
	for i := range keys {
		switch {
		case err != nil:
			errs[i] = explain(err)
		case !reaches(layout, keys[i]):
			errs[i] = ratelimit.ErrNotTogether
		default:
			open = append(open, i)
		}
	}

	for verb, text := "evalsha", sc.sha; len(open) > 0; {
		sending := ratelimit.Connecting(ctx)
		cmds := make([]once, len(open))
		for at, i := range open {
			cmds[at] = command(ctx, verb, text, keys[i], s.claimKey(layout, keys[i]), &argument{ctx, sending, args[i]})
		}
		s.send(ctx, cmds)

		again, loaded := open[:0], verb == "eval"
		for at, i := range open {
			switch replies[i], err = cmds[at].Result(); {
			case err == nil:
			case !loaded && redis.HasErrorPrefix(err, "NOSCRIPT"):
				again, verb, text = append(again, i), "eval", sc.source
			default:
				errs[i] = s.failed(err)
			}
		}
		open = again
	}
	return replies, errs
}

// failed returns the error to report for a script that ended in err.
func (s *Store) failed(err error) error {
	if s.cluster != nil {
		s.cluster.ReloadState(context.Background()) // a replica may have taken over
	}
	switch {
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		s.layout.CompareAndSwap(whole, byTag)
	case redis.HasErrorPrefix(err, "TRYAGAIN"): // the slot is moving, and its keys are on two nodes
	default:
		return explain(err)
	}
	return fmt.Errorf("%w: %w", ratelimit.ErrNotTogether, err)
}

// send sends cmds in one round trip. Each then holds its reply or its error.
func (s *Store) send(ctx context.Context, cmds []once) {
	client := s.clientFor(ctx)
	if len(cmds) == 1 {
		if !s.sendToMaster(ctx, cmds[0]) {
			_ = client.Process(ctx, cmds[0])
		}
		return
	}
	pipe := client.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, cmd)
	}
	_, _ = pipe.Exec(ctx)
}

// sendToMaster sends a command that has a deadline straight to its Cluster node, because only a
// node's own client can be made to obey a deadline. It returns false if the caller must still send
// the command.
func (s *Store) sendToMaster(ctx context.Context, cmd once) bool {
	deadline, ok := ctx.Deadline()
	if !ok || s.cluster == nil {
		return false
	}
	master, err := s.cluster.MasterForKey(ctx, cmd.Args()[firstKey].(string))
	if err != nil {
		return false
	}
	err = master.WithTimeout(max(time.Until(deadline), time.Millisecond)).Process(ctx, cmd)
	return !redis.HasErrorPrefix(err, "MOVED") && !redis.HasErrorPrefix(err, "ASK")
}

// setUpTime is how long the limiter lets a new connection take; see [ratelimit.Connecting].
const setUpTime = 2 * time.Second

// clientFor returns a view of the client whose read timeout is as long as the limiter will wait.
// That is needed because go-redis ignores the context during a read, and applies its own timeout.
func (s *Store) clientFor(ctx context.Context) redis.UniversalClient {
	client, ok := s.client.(*redis.Client)
	if !ok {
		return s.client
	}
	if deadline, ok := ctx.Deadline(); ok {
		return client.WithTimeout(max(time.Until(deadline), time.Millisecond))
	}
	if needed := s.timeout + setUpTime; client.Options().ReadTimeout < needed {
		return client.WithTimeout(needed)
	}
	return client
}

// once is a command that go-redis never retries, because only the limiter knows whether that is
// safe.
type once struct{ *redis.StringCmd }

func (once) NoRetry() bool { return true }

// firstKey is where the keys start in a command: after its name, the script and their number.
const firstKey = 3

func command(ctx context.Context, verb, text string, keys []string, claim string, arg *argument) once {
	args := append(make([]any, 0, len(keys)+5), verb, text, 0)
	for _, key := range keys {
		args = append(args, key)
	}
	if claim != "" {
		args = append(args, claim)
	}
	args[firstKey-1] = len(args) - firstKey
	cmd := redis.NewStringCmd(ctx, append(args, arg)...)
	cmd.SetFirstKeyPos(firstKey)
	return once{cmd}
}

// An argument is the last argument of a command. go-redis encodes it only when it has a connection
// ready. That is the only way to learn that the wait for a connection has ended, so encoding it
// calls sending.
type argument struct {
	ctx     context.Context
	sending func()
	bytes   []byte
}

// MarshalBinary returns an error if the limiter has given up on the command, so that it is not sent
// late.
func (a *argument) MarshalBinary() ([]byte, error) {
	a.sending()
	return a.bytes, a.ctx.Err()
}

// String is what traces and logs of the client show.
func (a *argument) String() string { return fmt.Sprintf("(%d bytes)", len(a.bytes)) }
