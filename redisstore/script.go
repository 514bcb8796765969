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

// CountScript is for the limiter. It returns a function that has Redis decide the common
// calls in one round trip, or nil if the limiter is of a release that needs another
// version of that script. The limiter then uses [Store.Update] alone.
func (s *Store) CountScript(version int) func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error) {
	if version != 2 {
		return nil
	}
	return func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error) {
		return s.run(ctx, &s.count, keys, args)
	}
}

// run runs a script once for each list of keys, with its argument. It returns a reply or an error for each.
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

// sendToMaster sends a command that has a deadline straight to its Cluster node, as only a node's
// own client can be made to keep one. It reports false if the command has yet to be sent.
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

// clientFor returns a view of the client whose reads last as long as the limiter waits for
// them. go-redis does not end a read with its context, and has a timeout of its own.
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

// once is a command that the client never sends again by itself, because the limiter decides that.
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

// An argument is the last one of a command. go-redis encodes it once it has a connection
// that is ready, which is the only way to learn when the wait for one has ended.
type argument struct {
	ctx     context.Context
	sending func()
	bytes   []byte
}

// MarshalBinary stops a command that the limiter has given up on from being sent late.
func (a *argument) MarshalBinary() ([]byte, error) {
	a.sending()
	return a.bytes, a.ctx.Err()
}

// String is what traces and logs of the client show.
func (a *argument) String() string { return fmt.Sprintf("(%d bytes)", len(a.bytes)) }
