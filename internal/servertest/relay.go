package servertest

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Relay stands between clients and a server, as a network and its balancers do.
type Relay struct {
	tb       testing.TB
	addr     string
	tls      *tls.Config // for clients; nil without TLS
	oneWay   time.Duration
	dropping atomic.Bool

	mu    sync.Mutex
	pipes []*pipe
}

// A pipe is one relayed connection.
type pipe struct {
	client, server net.Conn
	silent, doomed atomic.Bool
}

// Relay returns a relay to s that adds latency to each round trip.
func (s *Server) Relay(latency time.Duration) *Relay { return newRelay(s.tb, s.Addr, latency, false) }

// TLSRelay is Relay for clients that speak TLS.
func (s *Server) TLSRelay(latency time.Duration) *Relay { return newRelay(s.tb, s.Addr, latency, true) }

func newRelay(tb testing.TB, target string, latency time.Duration, secure bool) *Relay {
	tb.Helper()
	front, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	r := &Relay{tb: tb, addr: front.Addr().String(), oneWay: latency / 2}
	tb.Cleanup(func() { _ = front.Close(); r.CloseAll() })
	if secure {
		target = r.endTLS(target)
	}
	go accept(front, target, func(p *pipe) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.pipes = append(r.pipes, p)
		go func() { r.carry(p, p.client, p.server); r.forget(p) }()
		go r.carry(p, p.server, p.client)
	})
	return r
}

// forget drops a pipe whose client has gone, so that a long test does not pile them up.
func (r *Relay) forget(p *pipe) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pipes = slices.DeleteFunc(r.pipes, func(other *pipe) bool { return other == p })
}

// endTLS returns an address that speaks TLS for target. The handshake then has the latency too.
func (r *Relay) endTLS(target string) string {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	r.tls = &tls.Config{RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs, ServerName: "127.0.0.1"}
	back, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: certified.TLS.Certificates})
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { _ = back.Close() })
	go accept(back, target, func(p *pipe) {
		go new(Relay).carry(p, p.client, p.server)
		go new(Relay).carry(p, p.server, p.client)
	})
	return back.Addr().String()
}

func accept(l net.Listener, target string, serve func(*pipe)) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		if server, err := net.Dial("tcp", target); err == nil {
			serve(&pipe{client: client, server: server})
		} else {
			_ = client.Close()
		}
	}
}

func (r *Relay) carry(p *pipe, from, to net.Conn) {
	type chunk struct {
		bytes []byte
		due   time.Time
	}
	onTheWay := make(chan chunk, 1024)
	defer close(onTheWay)
	go func() {
		defer to.Close()
		for c := range onTheWay {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.bytes)
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		switch n, err := from.Read(buffer); {
		case err != nil:
			return
		case p.doomed.Load():
			_ = p.client.(*net.TCPConn).SetLinger(0)
			_ = p.client.Close()
		case !p.silent.Load() && !r.dropping.Load():
			onTheWay <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(r.oneWay)}
		default:
			p.silent.Store(true) // a stream with a gap is of no further use
		}
	}
}

// Addr returns the address for clients.
func (r *Relay) Addr() string { return r.addr }

// TLS returns the settings for clients, or nil for a relay without TLS.
func (r *Relay) TLS() *tls.Config { return r.tls }

func (r *Relay) each(do func(*pipe)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pipes {
		do(p)
	}
}

// CloseAll has the server's side close each open connection.
func (r *Relay) CloseAll() { r.each(func(p *pipe) { _ = p.server.Close() }) }

// ResetOnUse resets each open connection when it is next used.
func (r *Relay) ResetOnUse() { r.each(func(p *pipe) { p.doomed.Store(true) }) }

// Silence drops all that is sent on the connections that are open now.
func (r *Relay) Silence() { r.each(func(p *pipe) { p.silent.Store(true) }) }

// Drop drops all that is sent on any connection, until mend is called.
func (r *Relay) Drop() (mend func()) {
	r.dropping.Store(true)
	return func() { r.dropping.Store(false) }
}
