// Playback is a video delivery API with a ceiling for each organisation. Near the
// ceiling it sheds prefetches, holds plays and reuses tickets. It serves no video.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"log/slog"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
	"github.com/ratelimit/ratelimit/limitfile"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	path := flag.String("overrides", "overrides.json", "a `file` of limits by counter, in JSON or YAML; a change applies within 3 s")
	storeFlags := demo.StoreFlags()
	flag.Parse()

	store, err := storeFlags.Open("playback:")
	if err != nil {
		log.Fatal(err)
	}
	api := newAPI(store, slog.Default())
	err = limitfile.Load(api.limiter, *path)
	noFile := errors.Is(err, fs.ErrNotExist) // the standard limits apply until there is one
	if err != nil && !noFile {
		log.Fatal(err)
	}
	go limitfile.Watch(context.Background(), api.limiter, *path)

	err = demo.Serve(*addr, api, func(url string) {
		fmt.Printf(greeting, url, *path)
		if noFile && *path == "overrides.json" {
			fmt.Printf(tryOverrides, url) // only where it would not overwrite a file
		}
	})
	if err != nil {
		log.Fatal(err)
	}
}

const greeting = `playback is listening on %[1]s
It issues tickets and serves no video.

Keys:      acme-key-1 and acme-key-2 share the organisation acme; globex-key-1 is globex's
Overrides: %[2]s, as in {"catalog": "100/s burst 500", "playback": {"overrides": {"acme": "30000/min"}}}

# Ask for a ticket. Run it twice: the repeat gets the same one, and is not counted.
curl -i %[1]s/api/delivery/v1/playback -H 'Authorization: Bearer acme-key-1' -d '{"viewer_ref":"v1","episode":"e1","device":"tv"}'

# Ask for a batch: one play and one prefetch.
curl -i %[1]s/api/delivery/v1/playback -H 'Authorization: Bearer acme-key-2' -d '{"items":[{"episode":"e1"},{"episode":"e2","intent":"prefetch"}]}'

# See the organisation's limits.
curl %[1]s/api/delivery/v1/config -H 'Authorization: Bearer acme-key-1'

# See the metrics, which need no key.
curl -s %[1]s/metrics | grep 'outcome="admitted"'
`

const tryOverrides = `
# Lower globex's ceiling to 5 a minute, and prefetch until one is shed.
echo '{"playback": {"overrides": {"globex": "5/min"}}}' > overrides.json; sleep 4
for i in 1 2 3 4 5; do curl %[1]s/api/delivery/v1/playback -H 'Authorization: Bearer globex-key-1' -d '{"episode":"e1","intent":"prefetch"}'; done
echo '{}' > overrides.json
`
