package reuse_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/reuse"
)

func Example() {
	ctx := context.Background()
	playback := ratelimit.New().Bucket("playback", ratelimit.PerHour(1))
	tickets := reuse.New[string](5 * time.Minute)

	for _, viewer := range []string{"v1", "v2", "v1"} {
		ticket, err := tickets.Get(ctx, reuse.Key{"acme", viewer}, func(context.Context) (string, time.Time, error) {
			if !playback.Allow("acme") {
				return "", time.Time{}, errors.New("at the ceiling")
			}
			return "ticket for " + viewer, time.Now().Add(15 * time.Minute), nil
		})
		fmt.Printf("%q %v\n", ticket, err)
	}
	// Output:
	// "ticket for v1" <nil>
	// "" at the ceiling
	// "ticket for v1" <nil>
}

func ExampleCache_GetBatch() {
	ctx := context.Background()
	l := ratelimit.New()
	playback := l.Bucket("playback", ratelimit.PerHour(2))
	tickets := reuse.New[string](5 * time.Minute)

	keys := []reuse.Key{{"acme", "e1"}, {"acme", "e1"}, {"acme", "e2"}, {"acme", "e3"}}
	results := tickets.GetBatch(ctx, keys, func(ctx context.Context, indexes []int) ([]reuse.Result[string], error) {
		draws := make([]ratelimit.Draw, len(indexes))
		for i, index := range indexes {
			draws[i] = playback.For(keys[index][0])
		}
		decisions, err := l.TakeBatch(ctx, draws...)
		issued := make([]reuse.Result[string], len(decisions))
		for i, d := range decisions {
			if d.Allowed {
				issued[i].Value, issued[i].Expires = "ticket for "+keys[indexes[i]][1], time.Now().Add(15*time.Minute)
			} else {
				issued[i].Err = errors.New("at the ceiling")
			}
		}
		return issued, err
	})

	for _, r := range results {
		fmt.Printf("%q %v\n", r.Value, r.Err)
	}
	// Output:
	// "ticket for e1" <nil>
	// "ticket for e1" <nil>
	// "ticket for e2" <nil>
	// "" at the ceiling
}
