package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// run runs the script on requests, and returns their replies in order. A reply is
// empty if its slot is on the move between nodes.
func (k *link) run(ctx context.Context, requests []request) ([]string, error) {
	if k.cluster != nil {
		return k.runBySlot(ctx, requests)
	}
	cmd := command(ctx, "evalsha", k.sha, requests)
	if err := k.client.Process(ctx, cmd); isNoScript(err) {
		cmd = command(ctx, "eval", k.source, requests)
		_ = k.client.Process(ctx, cmd) // cmd holds the error
	}
	return cmd.replies(len(requests))
}

// runBySlot runs one script for each tag, in one pipeline.
func (k *link) runBySlot(ctx context.Context, requests []request) ([]string, error) {
	if !k.routed.Load() {
		if _, err := k.cluster.MasterForKey(ctx, requests[0].keys[0]); err != nil {
			return nil, err
		}
		k.routed.Store(true)
	}
	type slot struct {
		requests []request
		places   []int
		cmd      once
	}
	var slots []*slot
	byTag := map[string]*slot{}
	for i, r := range requests {
		s := byTag[tagOf(r.keys[0])]
		if s == nil {
			s = new(slot)
			slots, byTag[tagOf(r.keys[0])] = append(slots, s), s
		}
		s.requests, s.places = append(s.requests, r), append(s.places, i)
	}

	pipe := k.client.Pipeline()
	for _, form := range [][2]string{{"evalsha", k.sha}, {"eval", k.source}} {
		for _, s := range slots {
			if s.cmd.StringSliceCmd == nil || isNoScript(s.cmd.Err()) {
				s.cmd = command(ctx, form[0], form[1], s.requests)
				_ = pipe.Process(ctx, s.cmd) // only queues it
			}
		}
		_, _ = pipe.Exec(ctx) // each command holds its error
	}

	all := make([]string, len(requests))
	for _, s := range slots {
		replies, err := s.cmd.replies(len(s.requests))
		if redis.HasErrorPrefix(err, "TRYAGAIN") {
			continue // no reply, but the node is well
		} else if err != nil {
			return nil, err
		}
		for i, place := range s.places {
			all[place] = replies[i]
		}
	}
	return all, nil
}

// once is a command that the client never sends again: when a reply is lost, the
// script may have run.
type once struct{ *redis.StringSliceCmd }

func (once) NoRetry() bool { return true }

func (c once) replies(want int) ([]string, error) {
	replies, err := c.Result()
	if err == nil && len(replies) != want {
		err = errReply
	}
	return replies, err
}

func command(ctx context.Context, verb, script string, requests []request) once {
	keys := 0
	for _, r := range requests {
		keys += len(r.keys)
	}
	args := append(make([]any, 0, 3+keys+len(requests)), verb, script, keys)
	for _, r := range requests {
		for _, key := range r.keys {
			args = append(args, key)
		}
	}
	for _, r := range requests {
		args = append(args, r.arg)
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return once{cmd}
}

func isNoScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }
