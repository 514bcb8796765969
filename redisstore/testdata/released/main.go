// This program is built against the first release, to make stored values as that does.
// It answers each line of its input, such as "daily 7", with a line.
package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/reuse"
)

func main() {
	client := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	store := redisstore.New(client, redisstore.WithTimeout(time.Minute), redisstore.WithSecret([]byte("pepper")))
	l := ratelimit.New(ratelimit.WithStore(store), ratelimit.WithFailClosed())
	slowly := ratelimit.PerDay(1).WithBurst
	buckets := map[string]*ratelimit.Bucket{
		"daily":   l.Bucket("daily", ratelimit.PerDay(1000)),
		"window":  l.Bucket("window", ratelimit.Per(1000, 366*24*time.Hour).FixedWindow()),
		"batched": l.Bucket("batched", slowly(8000), ratelimit.Batched()),
		"lowered": l.Bucket("lowered", ratelimit.PerDay(1000)),
	}
	perIP := ratelimit.PerIP(ratelimit.PerDay(10), ratelimit.WithStore(store))(http.NotFoundHandler())
	tickets := reuse.New[int](time.Minute, reuse.WithStore(store, "tickets"))

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var what string
		var n, result int
		fmt.Sscan(lines.Text(), &what, &n)
		switch what {
		case "lower":
			buckets["lowered"].SetLimit(ratelimit.PerDay(n))
		case "ticket":
			result, _ = tickets.Get(context.Background(), reuse.Key{"acme", "viewer"}, func(context.Context) (int, time.Time, error) {
				return n, time.Now().Add(time.Hour), nil
			})
		case "ip":
			for range n {
				perIP.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			}
		default:
			for range n {
				if buckets[what].Allow("acme", "tv") {
					result++
				}
			}
		}
		fmt.Println(result)
	}
}
