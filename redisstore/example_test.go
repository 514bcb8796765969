package redisstore_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/reuse"
)

// Every server that runs this shares one count for each client address.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	store := redisstore.New(client)
	if err := store.Check(context.Background()); err != nil {
		log.Print(err) // names the cause; the limiter counts in memory until it is mended
	}
	l := ratelimit.New(ratelimit.WithStore(store))
	ip := l.Bucket("ip", ratelimit.PerMinute(100))

	log.Fatal(http.ListenAndServe(":8080", l.Middleware(ip.By(l.ClientIP))(http.DefaultServeMux)))
}

// A busy key need not make a round trip for each call.
func Example_batched() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	store := redisstore.New(client, redisstore.WithSecret([]byte(os.Getenv("RATELIMIT_SECRET"))))
	l := ratelimit.New(ratelimit.WithStore(store))
	playback := l.Bucket("playback", ratelimit.PerMinute(10_800), ratelimit.Batched())

	log.Println(playback.Allow("acme"))
}

// A quota that must never be exceeded fails its calls while Redis is down.
func Example_outage() {
	l := ratelimit.New(ratelimit.WithStore(redisstore.New(redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"}))))
	exports := l.Bucket("exports", ratelimit.PerDay(20), ratelimit.InOutage(ratelimit.OutageFail))

	log.Println(exports.Allow("acme"))
}

// One store can serve a limiter and the caches of package reuse.
func Example_reuse() {
	store := redisstore.New(redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"}))
	l := ratelimit.New(ratelimit.WithStore(store))
	tickets := reuse.New[string](5*time.Minute, reuse.WithStore(store, "tickets"))

	_, _ = l, tickets // used as without a store
}
