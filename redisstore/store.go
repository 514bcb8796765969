// Package redisstore shares a limiter's counts between servers, through Redis or Valkey:
// standalone, behind Sentinel, as a Cluster, or behind a sharding proxy.
//
//	l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)))
//
// Decisions are exact, and are made on Redis's clock, to the microsecond. The store needs no
// closing. Start with [New], and call [Store.Check] at start-up to find mistakes in the set-up.
package redisstore

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
)

// A Store is a [ratelimit.Store] in Redis. Make one with [New], and pass it to
// [ratelimit.WithStore]. It is safe for concurrent use, and several limiters and caches may share
// one.
type Store struct {
	client  redis.UniversalClient
	cluster cluster // nil unless client is one
	prefix  string
	secret  []byte
	timeout time.Duration

	layout        atomic.Int32
	wholeClaim    string // see claimKey
	count, update script
}

// An Option configures a [Store]. An option that is given a value it cannot use panics.
type Option func(*Store)

// WithPrefix sets the text that every Redis key starts with. The default is "ratelimit:". Services
// that must not share counts need different prefixes. It panics if prefix contains a brace.
func WithPrefix(prefix string) Option {
	if strings.ContainsAny(prefix, "{}") {
		panic(fmt.Sprintf("redisstore: WithPrefix(%q): leave out the braces, which would put every key on one Cluster node", prefix))
	}
	return func(s *Store) { s.prefix = prefix }
}

// WithSecret hashes users' keys with HMAC-SHA-256, so that someone who can read Redis cannot find
// an address by trying them all. By default there is no secret, and the hash is plain SHA-256.
// Every server needs the same secret, and changing it starts every count afresh. It panics if
// secret is empty.
func WithSecret(secret []byte) Option {
	if len(secret) == 0 {
		panic("redisstore: WithSecret: the secret is empty: pass 32 random bytes, or leave the option out")
	}
	secret = slices.Clone(secret)
	return func(s *Store) { s.secret = secret }
}

// WithTimeout sets how long Redis may stay silent while a call waits for it, before the limiter
// treats it as down. The default is 500 ms, and a new connection gets 2 s more. The timeout applies
// whatever the client's own timeouts are. It panics if timeout is less than a millisecond.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond {
		panic(fmt.Sprintf("redisstore: WithTimeout(%v): write at least a millisecond, such as 500*time.Millisecond", timeout))
	}
	return func(s *Store) { s.timeout = timeout }
}

// New returns a store that uses client. The caller still owns the client, and may use it and close
// it. New makes no connection; see [Store.Check].
//
// It panics if client is nil, or is a [redis.Ring], which moves keys between shards without their
// counts.
func New(client redis.UniversalClient, opts ...Option) *Store {
	switch client.(type) {
	case nil:
		panic("redisstore: the client is nil: pass one from redis.NewClient")
	case interface{ GetShardClients() []*redis.Client }:
		panic("redisstore: a redis.Ring loses counts when its shards change: use one server, Sentinel or Cluster")
	}
	s := &Store{client: client, prefix: "ratelimit:", timeout: 500 * time.Millisecond, count: countScript, update: updateScript}
	s.cluster, _ = client.(cluster)
	for _, opt := range opts {
		opt(s)
	}
	s.wholeClaim = s.prefix + "v1:{0000}#claim"
	return s
}

// Settings implements [ratelimit.Store]. It gives the limiter the store's prefix, secret and
// timeout, and tells it which node holds each key.
func (s *Store) Settings() ratelimit.StoreSettings {
	return ratelimit.StoreSettings{Prefix: s.prefix, Secret: slices.Clone(s.secret), Timeout: s.timeout, Node: s.node}
}
