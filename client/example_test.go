package client_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/client"
)

// limitedServer allows each address the given limit.
func limitedServer(limit ratelimit.Limit, options ...ratelimit.Option) *httptest.Server {
	return httptest.NewServer(ratelimit.PerIP(limit, options...)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
}

// post prints how a call ended.
func post(c *http.Client, url string) {
	resp, err := c.Post(url, "application/json", strings.NewReader(`{"contents":{"en":"Hello"}}`))
	if wait, ok := errors.AsType[*client.WaitError](err); ok {
		fmt.Println("not sent; try again in", wait.Wait.Round(time.Minute))
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
}

// The zero Transport waits after a 429, and then retries.
func Example() {
	server := limitedServer(ratelimit.PerSecond(1))
	defer server.Close()

	c := &http.Client{Transport: &client.Transport{}, Timeout: 2 * time.Minute}

	post(c, server.URL)
	post(c, server.URL) // is refused, waits and passes
	// Output:
	// 200 OK
	// 200 OK
}

// With Pace, a job waits for its tokens instead of being refused.
func ExampleTransport_bulk() {
	server := limitedServer(ratelimit.PerSecond(10).WithBurst(2))
	defer server.Close()

	c := &http.Client{Transport: &client.Transport{
		Pace:           true,
		TrustAddedKeys: true, // only if the server honours Idempotency-Key
	}}

	for range 3 {
		post(c, server.URL)
	}
	// Output:
	// 200 OK
	// 200 OK
	// 200 OK
}

// Account and Route tell the Transport which calls the server counts together, so that one refusal pauses them all.
func ExampleTransport_counters() {
	server := limitedServer(ratelimit.PerHour(1), ratelimit.WithHeaders(ratelimit.HeadersOnRefusal))
	defer server.Close()

	c := &http.Client{Transport: &client.Transport{
		// All of our API keys belong to one organisation.
		Account: func(*http.Request) string { return "acme" },
		// /creatives and /creatives/{id} are counted together.
		Route: func(r *http.Request) string {
			resource, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
			return resource
		},
	}}

	post(c, server.URL+"/creatives")
	post(c, server.URL+"/creatives")
	post(c, server.URL+"/creatives/intro")
	// Output:
	// 200 OK
	// 429 Too Many Requests
	// not sent; try again in 1h0m0s
}

// The second call is refused, with a wait that is longer than MaxWait. The third is therefore not sent.
func ExampleWaitError() {
	server := limitedServer(ratelimit.PerHour(6).WithBurst(1))
	defer server.Close()

	c := &http.Client{Transport: &client.Transport{MaxWait: 10 * time.Second}}

	for range 3 {
		post(c, server.URL)
	}
	// Output:
	// 200 OK
	// 429 Too Many Requests
	// not sent; try again in 10m0s
}

// A POST that fails with a 5xx is retried only if the server is known to honour Idempotency-Key.
func ExampleTransport_retries() {
	var seen sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, isRetry := seen.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !isRetry {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	post(&http.Client{Transport: &client.Transport{}}, server.URL)
	post(&http.Client{Transport: &client.Transport{TrustAddedKeys: true}}, server.URL)
	// Output:
	// 503 Service Unavailable
	// 200 OK
}
