package limitfile_test

import (
	"fmt"
	"log"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/limitfile"
)

// The file is the one at the top of the package's documentation.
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
