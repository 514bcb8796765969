package limitfile_test

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

// followLimits applies the file at path to the buckets of l, and applies each later edit until ctx ends.
func followLimits(ctx context.Context, l *ratelimit.Limiter, path string) error {
	if err := limitfile.Load(l, path); err != nil {
		return err
	}
	go limitfile.Watch(ctx, l, path)
	return nil
}

// A program starts with the file's limits, and follows its edits.
func Example() {
	l := ratelimit.New()
	catalog := l.Bucket("catalog", ratelimit.PerMinute(1000))
	playback := l.Bucket("playback", ratelimit.PerMinute(5000))

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := followLimits(ctx, l, "testdata/limits.yaml"); err != nil {
		fmt.Println(err)
	}
	fmt.Println(catalog.BaseLimit(), playback.BaseLimit())
	// Output: 3000/min 10800/min
}
