package recipes

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/redisstore"
)

// redisStore returns a store for ratelimit.WithStore, on the Redis at a URL such as redis://127.0.0.1:6379.
// secret comes from your configuration, and is the same on every server. Make it once, with: openssl rand -hex 32
func redisStore(ctx context.Context, redisURL string, secret []byte) (*redisstore.Store, error) {
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return nil, err
	}
	store := redisstore.New(redis.NewClient(options), redisstore.WithSecret(secret))
	if err := store.Check(ctx); err != nil {
		log.Print(err) // start anyway: the limiter counts in memory until Redis works
	}
	return store, nil
}
