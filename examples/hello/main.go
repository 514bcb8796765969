// Hello is the shortest use of ratelimit: 100 requests a minute for each address.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/ratelimit/ratelimit"
)

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })

	log.Println("try: curl -i http://127.0.0.1:8080/")
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", ratelimit.PerIP(ratelimit.PerMinute(100))(mux)))
}
