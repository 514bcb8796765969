// Package redisstore shares a limiter's counts between servers, through Redis or
// Valkey: standalone, behind Sentinel, or as a Cluster.
//
//	l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)))
//
// Decisions are exact and are made on the store's clock, to the microsecond. The
// store needs no closing: it runs a goroutine only while calls are being made, or
// while it waits for an outage to end or for the client to be closed.
package redisstore

import (
	"crypto/hmac"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/key"
)

//go:embed take.lua
var takeScript string

// A Store keeps counts in Redis. Pass it to [ratelimit.WithStore]; its methods
// are for the limiter. Several limiters may share one.
//
// [ratelimit.WithStore]: https://pkg.go.dev/github.com/ratelimit/ratelimit#WithStore
type Store struct {
	client  redis.UniversalClient
	prefix  string
	timeout time.Duration
	macs    *sync.Pool // of hash.Hash; nil without a secret

	counts *link
	ledger ledger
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
	key := string(secret)
	return func(s *Store) { s.macs = &sync.Pool{New: func() any { return hmac.New(sha256.New, []byte(key)) }} }
}

// WithTimeout sets how long a call waits for Redis before that counts as an
// outage, whatever the client's own timeouts are. The default is 100 ms.
func WithTimeout(timeout time.Duration) Option {
	if timeout < time.Millisecond {
		panic(fmt.Sprintf("redisstore: WithTimeout(%v): write at least a millisecond, such as 100*time.Millisecond", timeout))
	}
	return func(s *Store) { s.timeout = timeout }
}

// New returns a store on client, which stays the caller's to use and close. It
// makes no connection. It panics on a [redis.Ring], which moves keys between shards
// without their counts.
func New(client redis.UniversalClient, opts ...Option) *Store {
	switch client.(type) {
	case nil:
		panic("redisstore: the client is nil: pass one from redis.NewClient")
	case interface{ GetShardClients() []*redis.Client }:
		panic("redisstore: a redis.Ring loses counts when its shards change: use one server, Sentinel or Cluster")
	}
	s := &Store{client: client, prefix: "ratelimit:", timeout: 100 * time.Millisecond}
	for _, opt := range opts {
		opt(s)
	}
	s.counts = s.newLink(takeScript, probeCall())
	s.ledger.link = s.counts
	return s
}

// Resolution returns one microsecond. A limit's period must be a multiple of it.
func (*Store) Resolution() time.Duration { return time.Microsecond }

// Outage returns why Redis, or a node of the Cluster, is taken to be down, or nil.
func (s *Store) Outage() error { return s.counts.outage() }

// AfterOutage calls f, on another goroutine, once Outage is nil.
func (s *Store) AfterOutage(f func()) { s.counts.afterOutage(f) }

// name returns the Redis key of k in a bucket, whose mark is ':', or in a
// cache of package reuse, whose mark is '/':
//
//	ratelimit:v1:{tag}:owner:hash
//
// The tag comes from the key's first part, and before any text of the user's, so
// that a Cluster keeps together the keys that share that part.
func (s *Store) name(mark byte, owner string, k key.Key) string {
	whole := s.digest(k)
	first := whole
	if k.Rest != "" {
		first = s.digest(key.Key{First: k.First})
	}
	b := append(append(make([]byte, 0, 128), s.prefix...), "v1:{"...)
	b = append(hex.AppendEncode(b, first[:2]), '}', mark)
	return string(hex.AppendEncode(append(append(b, owner...), ':'), whole[:16]))
}

func (s *Store) digest(k key.Key) [sha256.Size]byte {
	if s.macs == nil {
		return sha256.Sum256(k.Append(make([]byte, 0, 128)))
	}
	mac := s.macs.Get().(hash.Hash)
	defer s.macs.Put(mac)
	mac.Reset()
	b := k.Append(make([]byte, 0, 64))
	mac.Write(b)
	return [sha256.Size]byte(mac.Sum(b[:0]))
}

// tagOf returns a name up to the end of its tag.
func tagOf(name string) string { return name[:strings.IndexByte(name, '}')+1] }
