package redistest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/servertest"
)

// A Relay is a relay to a server, which can make clients.
type Relay struct {
	*servertest.Relay
	tb testing.TB
}

// Relay returns a relay to s that adds latency to each round trip.
func (s *Server) Relay(latency time.Duration) *Relay { return &Relay{s.Server.Relay(latency), s.tb} }

// TLSRelay is Relay for clients that speak TLS.
func (s *Server) TLSRelay(latency time.Duration) *Relay {
	return &Relay{s.Server.TLSRelay(latency), s.tb}
}

// Client returns a new client with default settings, but for a password. It is closed with the test.
func (r *Relay) Client(password string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: r.Addr(), TLSConfig: r.TLS(), Password: password})
	r.tb.Cleanup(func() { _ = c.Close() })
	return c
}
