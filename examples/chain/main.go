// Chain limits an API by address, by API key and by audience, and limits callers that have no API key.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/ratelimit/ratelimit"
)

// keyIDs stands in for your database. It gives the ID of each valid API key.
var keyIDs = map[string]string{"Bearer demo-secret": "key-1"}

func main() {
	l := ratelimit.New()
	ip := l.Bucket("ip", ratelimit.PerMinute(6000))
	key := l.Bucket("key", ratelimit.PerSecond(50).WithBurst(100))
	audience := l.Bucket("audience", ratelimit.PerMinute(10))
	anonymous := l.Bucket("anonymous", ratelimit.PerMinute(120))

	mux := http.NewServeMux()
	mux.HandleFunc("POST /send/{audience}", func(w http.ResponseWriter, r *http.Request) {
		keyID, valid := keyIDs[r.Header.Get("Authorization")]
		if !valid {
			http.Error(w, "The API key is missing or wrong.", http.StatusUnauthorized)
			return
		}
		// Take a token from each of three buckets, or from none if one of them has run out.
		if !l.Admit(w, r, ip.For(l.ClientIP(r)), key.For(keyID), audience.For(keyID, r.PathValue("audience"))) {
			return // Admit has written the 429
		}
		fmt.Fprintln(w, "sent")
	})

	// Each 401 takes a token from anonymous. Once an address has none left, its 401s become 429s.
	handler := l.CountUnauthorized(anonymous.By(l.ClientIP))(mux)

	log.Println("try: curl -i -X POST -H 'Authorization: Bearer demo-secret' http://127.0.0.1:8080/send/all")
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", handler))
}
