package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A link runs one script for many callers. The script gets the keys of several
// requests in KEYS and one ARGV for each, and returns one string for each.
//
// Requests that wait at the same moment travel together. None is sent twice, none
// waits longer than the timeout, and while a node is down its requests fail at once.
type link struct {
	client  redis.UniversalClient
	cluster cluster // nil unless client is one
	source  string
	sha     string
	probe   []byte // the ARGV of a request that writes its one key
	timeout time.Duration

	main   *node       // the only node, or a Cluster's until its layout is known
	routed atomic.Bool // that layout is known, and asking for it does not block
	nodes  sync.Map    // a Cluster's, by address

	mu    sync.Mutex
	down  map[*node]error
	cause atomic.Pointer[error] // one of down, or nil
}

// cluster is the part of [redis.ClusterClient] that a link needs.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// A request is one caller's part of a script run. On a Cluster its keys have one tag.
type request struct {
	keys []string
	arg  []byte
}

func (s *Store) newLink(source string, probe []byte) *link {
	k := &link{
		client: s.client, source: source, sha: redis.NewScript(source).Hash(),
		probe: probe, timeout: s.timeout, down: map[*node]error{},
	}
	k.cluster, _ = s.client.(cluster)
	k.main = newNode(k)
	return k
}

// send queues r, and returns the ticket for its reply.
func (k *link) send(r request) ticket { return k.nodeOf(r.keys[0]).enqueue(r) }

// check returns the error that a request for key would fail with at once, or nil.
func (k *link) check(key string) error {
	if k.outage() == nil {
		return nil
	}
	n := k.nodeOf(key)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.err
}

func (k *link) outage() error {
	if err := k.cause.Load(); err != nil {
		return *err
	}
	return nil
}

// setDown records that n is down with err, or up if that is nil.
func (k *link) setDown(n *node, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.down[n] = err; err == nil {
		delete(k.down, n)
	}
	var cause *error
	for _, err := range k.down {
		cause = &err
	}
	k.cause.Store(cause)
}

func (k *link) nodeOf(key string) *node {
	if !k.routed.Load() {
		return k.main
	}
	master, err := k.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return k.main
	}
	addr := master.Options().Addr
	n, ok := k.nodes.Load(addr)
	if !ok {
		n, _ = k.nodes.LoadOrStore(addr, newNode(k))
	}
	return n.(*node)
}

// run runs the script on requests, and returns their replies in order.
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
		if err != nil {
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
