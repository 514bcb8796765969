// Gateway is a streaming proxy before a stand-in for a model server. It limits each API
// key's requests, tokens and streams. The limiting is in limits.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demo"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	storeFlags := demo.StoreFlags()
	flag.Parse()

	store, err := storeFlags.Open("gateway:")
	if err != nil {
		log.Fatal(err)
	}
	var opts []ratelimit.Option
	if store != nil {
		opts = append(opts, ratelimit.WithStore(store))
	}
	model, err := startModel()
	if err != nil {
		log.Fatal(err)
	}
	err = demo.Serve(*addr, newGateway(model, opts...), func(url string) { fmt.Printf(greeting, url) })
	if err != nil {
		log.Fatal(err)
	}
}

// startModel serves the stand-in on a free port until the process ends, at ten words a second.
func startModel() (*url.URL, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler:           standInModel(func(context.Context) { time.Sleep(100 * time.Millisecond) }),
		ReadHeaderTimeout: 5 * time.Second,
	}
	go func() { log.Fatal(server.Serve(listener)) }()
	return &url.URL{Scheme: "http", Host: listener.Addr().String()}, nil
}

const greeting = `gateway is listening on %[1]s

Keys:   demo-key-1 and demo-key-2
Limits: 60 requests a minute, 20,000 tokens a minute and 4 streams at once, for each key

# Stream an answer. The headers count an estimate: the prompt and max_tokens.
curl -iN %[1]s/v1/completions -H 'Authorization: Bearer demo-key-1' -d '{"prompt":"Say hello","max_tokens":8000}'

# Hang up in mid-stream. The next headers show that both estimates have been refunded.
curl -sN --max-time 0.5 %[1]s/v1/completions -H 'Authorization: Bearer demo-key-1' -d '{"prompt":"Say hello","max_tokens":8000}' || echo 'hung up'
curl -i %[1]s/v1/completions -H 'Authorization: Bearer demo-key-1' -d '{"prompt":"Say hello","max_tokens":1}'

# Open five streams at once: one is refused.
(for i in $(seq 5); do curl -s -o /dev/null -w '%%{http_code}\n' %[1]s/v1/completions -H 'Authorization: Bearer demo-key-1' -d '{"prompt":"Say hello"}' & done; wait)

# Open three long ones: their estimates do not all fit in the tokens.
(for i in $(seq 3); do curl -s -o /dev/null -w '%%{http_code}\n' %[1]s/v1/completions -H 'Authorization: Bearer demo-key-2' -d '{"prompt":"Say hello","max_tokens":8000}' & done; wait)
`
