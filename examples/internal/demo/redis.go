package demo

import (
	"errors"
	"flag"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/ratelimit/ratelimit/redisstore"
)

// Redis is what the command line says about a shared store.
type Redis struct {
	url     string
	timeout time.Duration
}

// RedisFlags declares -redis and -redis-timeout.
func RedisFlags() *Redis {
	r := new(Redis)
	flag.StringVar(&r.url, "redis", "", "the `URL` of a Redis or Valkey to share with other servers, such as redis://127.0.0.1:6379")
	flag.DurationVar(&r.timeout, "redis-timeout", 500*time.Millisecond, "how long Redis may be silent before the server goes on from memory")
	return r
}

// Open returns the store, whose keys start with prefix, or nil without -redis.
// Redis need not be up yet.
func (r *Redis) Open(prefix string) (*redisstore.Store, error) {
	if r.url == "" {
		return nil, nil
	}
	if r.timeout < time.Millisecond {
		return nil, errors.New("-redis-timeout: write at least 1ms")
	}
	opts, err := redis.ParseURL(r.url)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL, which may hold a password
	}
	if err != nil {
		return nil, fmt.Errorf("-redis: %w: write a URL such as redis://127.0.0.1:6379", err)
	}
	logging.Disable() // the client would log every failed dial; the limiter logs an outage once
	return redisstore.New(redis.NewClient(opts), redisstore.WithPrefix(prefix), redisstore.WithTimeout(r.timeout)), nil
}
