// Package redisstore shares a limiter's counts between servers, through Redis or
// Valkey: standalone, behind Sentinel, as a Cluster, or behind a sharding proxy.
//
//	l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)))
//
// Decisions are exact and are made on the store's clock, to the microsecond. The
// store needs no closing.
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
// [ratelimit.WithStore]. Several limiters and caches may share one.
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

// An Option configures a [Store]. One that is given a value it cannot use panics.
type Option func(*Store)

// WithPrefix sets the text that every key starts with. The default is
// "ratelimit:". Services that must not share counts need different prefixes.
func WithPrefix(prefix string) Option {
	if strings.ContainsAny(prefix, "{}") {
		panic(fmt.Sprintf("redisstore: WithPrefix(%q): leave out the braces, which would put every key on one Cluster node", prefix))
	}
	return func(s *Store) { s.prefix = prefix }
}

// WithSecret hashes keys with HMAC-SHA-256 instead of SHA-256, so that a reader
// of the store cannot find an address by trying them all. Every server needs the
// same secret, and a new one starts every count afresh.
func WithSecret(secret []byte) Option {
	if len(secret) == 0 {
		panic("redisstore: WithSecret: the secret is empty: pass 32 random bytes, or leave the option out")
	}
	secret = slices.Clone(secret)
	return func(s *Store) { s.secret = secret }
}

// WithTimeout sets how long Redis may send nothing, while a call waits for it, before
// it is taken to be down. That holds whatever the client's own timeouts are. The default
// is 500 ms. A new connection has 2 s more.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond {
		panic(fmt.Sprintf("redisstore: WithTimeout(%v): write at least a millisecond, such as 500*time.Millisecond", timeout))
	}
	return func(s *Store) { s.timeout = timeout }
}

// New returns a store on client, which stays the caller's to use and close. It
// makes no connection; see [Store.Check]. It panics on a [redis.Ring], which moves
// keys between shards without their counts.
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

// Settings implements [ratelimit.Store].
func (s *Store) Settings() ratelimit.StoreSettings {
	return ratelimit.StoreSettings{Prefix: s.prefix, Secret: slices.Clone(s.secret), Timeout: s.timeout, Node: s.node}
}
