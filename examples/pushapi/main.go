// Pushapi is a small push-notification API behind the standard policy and the size
// limits. It records notifications and delivers none.
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	storeFlags := demo.StoreFlags()
	flag.Parse()

	store, err := storeFlags.Open("pushapi:")
	if err != nil {
		log.Fatal(err)
	}
	err = demo.Serve(*addr, newAPI(store), func(url string) {
		fmt.Printf(greeting, url)
		if store != nil {
			fmt.Print(whatIsShared)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
}

const whatIsShared = `
# Servers on this store share their counts and Idempotency-Keys, while it is up.
# They do not share records: only the server that took a notification can return it.
`

const greeting = `pushapi is listening on %[1]s
It records notifications in memory and delivers none.

Keys:     demo-key-1 and demo-key-2 share an app; demo-key-other has another;
          demo-key-locked works only from 192.0.2.0/24
Segments: All (5,000 devices) and Worldwide (1,200,000)

# Send to one device. Run it twice: the replay is counted, and not sent again.
curl -i %[1]s/api/v1/notifications -H 'Authorization: Bearer demo-key-1' -H 'Idempotency-Key: order-42' -d '{"include_external_ids":["user-1"],"contents":{"en":"Shipped"}}'

# Read back the notification that this send records, by its id.
id=$(curl -s %[1]s/api/v1/notifications -H 'Authorization: Bearer demo-key-1' -d '{"include_external_ids":["user-2"],"contents":{"en":"Hello"}}' | cut -d'"' -f4)
curl -i "%[1]s/api/v1/notifications/$id" -H 'Authorization: Bearer demo-key-2'

# Broadcast until the answer is 429.
for i in $(seq 11); do curl %[1]s/api/v1/notifications -H 'Authorization: Bearer demo-key-1' -d '{"included_segments":["All"],"contents":{"en":"Sale"}}'; done; echo

# Reach too many devices: 422.
curl -i %[1]s/api/v1/notifications -H 'Authorization: Bearer demo-key-2' -d '{"included_segments":["Worldwide"],"contents":{"en":"Sale"}}'; echo

# Use a key from the wrong address: 403.
curl -i %[1]s/api/v1/notifications/1 -H 'Authorization: Bearer demo-key-locked'; echo
`
