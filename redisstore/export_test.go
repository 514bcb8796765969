package redisstore

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// NewOnTestClock returns a store whose scripts take the time from now, and whose counts
// outlive a test however slowly that clock moves. It adds a hook to client.
func NewOnTestClock(client redis.UniversalClient, now func() time.Time, opts ...Option) *Store {
	s := New(client, opts...)
	s.EditScripts(
		"ARGV[1]", "ARGV[1]:sub(1, -13)",
		"call('TIME')", "{ struct.unpack('<I8I4', ARGV[1]:sub(-12)) }",
		"/ 1e6 + 1\n", "/ 1e6 + 600\n",
		"'PX', ttl", "'PX', string.format('%d', ttl + 600000)",
	)
	client.AddHook(stamp(now))
	return s
}

// EditScripts replaces texts in the store's scripts, which are given as old and new in turn.
func (s *Store) EditScripts(texts ...string) {
	edit := strings.NewReplacer(texts...).Replace
	s.count, s.update = newScript(edit(s.count.source)), newScript(edit(s.update.source))
}

// A stamp adds the time to the argument of each script.
type stamp func() time.Time

func (now stamp) on(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
			arg, t := args[len(args)-1].(*argument), now()
			arg.bytes = binary.LittleEndian.AppendUint64(slices.Clip(arg.bytes), uint64(t.Unix()))
			arg.bytes = binary.LittleEndian.AppendUint32(arg.bytes, uint32(t.Nanosecond()/1000))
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

// CountSHA names the script that decides counts, as long as it has not been edited.
var CountSHA = countScript.sha
