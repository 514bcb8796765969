package reuse_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ratelimit/ratelimit/reuse"
)

func viewers(n int) []reuse.Key {
	keys := make([]reuse.Key, n)
	for i := range keys {
		keys[i] = reuse.Key{"acme", "viewer-" + strconv.Itoa(i), "episode-1", "play", "tv"}
	}
	return keys
}

// A hit asks for 1,000 keys in turn. A miss asks for a new key each time, and soon runs at the bound.
func BenchmarkGet(b *testing.B) {
	for _, kind := range []string{"hit", "miss"} {
		b.Run(kind, func(b *testing.B) {
			c, keys, expires, issued := reuse.New[int](minLife), viewers(1000), time.Now().Add(time.Hour), 0
			issue := func(context.Context) (int, time.Time, error) { issued++; return issued, expires, nil }
			for i := 0; b.Loop(); i++ {
				key, want := keys[i%1000], i%1000+1
				if kind == "miss" {
					key[2], want = strconv.Itoa(i), i+1
				}
				if got, _ := c.Get(context.Background(), key, issue); got != want {
					b.Fatalf("got %d, want %d", got, want)
				}
			}
		})
	}
}

func BenchmarkGetBatch(b *testing.B) {
	for _, kind := range []string{"hit", "miss"} {
		for _, size := range []int{1, 10, 100, 1000} {
			b.Run(kind+"/"+strconv.Itoa(size), func(b *testing.B) {
				c, keys, expires, round := reuse.New[int](minLife), viewers(size), time.Now().Add(time.Hour), 0
				issued := make([]reuse.Result[int], size)
				issue := func(context.Context, []int) ([]reuse.Result[int], error) {
					for i := range issued {
						issued[i] = reuse.Result[int]{Value: round + 1, Expires: expires}
					}
					return issued, nil
				}
				for ; b.Loop(); round++ {
					want := 1
					if kind == "miss" {
						episode := strconv.Itoa(round)
						for _, key := range keys {
							key[2], want = episode, round+1
						}
					}
					if got := c.GetBatch(context.Background(), keys, issue)[size-1].Value; got != want {
						b.Fatalf("got %d, want %d", got, want)
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/key")
			})
		}
	}
}
