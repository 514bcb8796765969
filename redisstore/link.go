package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A link runs one script for many callers. The script gets the keys of several
// requests in KEYS and one ARGV for each, and returns one string for each, which is not empty.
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
	after []func()              // to call when down is empty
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
	k.callIfUp()
}

func (k *link) afterOutage(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.after = append(k.after, f)
	k.callIfUp()
}

// callIfUp needs k.mu held.
func (k *link) callIfUp() {
	if len(k.down) == 0 {
		for _, f := range k.after {
			go f()
		}
		k.after = nil
	}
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
