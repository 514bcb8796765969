package limitfile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

func Example() {
	l := ratelimit.New()
	l.Bucket("catalog", ratelimit.PerMinute(1000))
	l.Bucket("playback", ratelimit.PerMinute(5000))

	if err := limitfile.Load(l, "limits.yaml"); err != nil {
		log.Fatal(err)
	}
	go limitfile.Watch(context.Background(), l, "limits.yaml")
}

func ExampleLoad() {
	l := ratelimit.New()
	catalog := l.Bucket("catalog", ratelimit.PerMinute(1000))
	playback := l.Bucket("playback", ratelimit.PerMinute(5000))

	if err := limitfile.Load(l, "testdata/limits.yaml"); err != nil {
		log.Fatal(err)
	}
	fmt.Println(catalog.Limit("acme"), playback.Limit("acme"), playback.Limit("globex"))
	// Output: 3000/min 30000/min 10800/min
}
