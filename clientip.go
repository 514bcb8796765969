package ratelimit

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

// proxies says whose forwarding header to believe.
type proxies struct {
	ranges []netip.Prefix
	socket bool
	header string
}

// WithTrustedProxies names the proxies in front of the server. Only when the peer
// is one of them is the forwarding header read. By default none is trusted, and
// the client is the peer.
func WithTrustedProxies(ranges ...netip.Prefix) Option {
	ranges = checkRanges("WithTrustedProxies", ranges)
	return func(s *settings) { s.proxies.ranges = append(s.proxies.ranges, ranges...) }
}

// WithTrustedSocket trusts a peer that has no IP address: a proxy on a Unix socket.
func WithTrustedSocket() Option { return func(s *settings) { s.proxies.socket = true } }

// WithForwardedHeader names the one header that trusted proxies write: by default
// X-Forwarded-For, or else Forwarded or one such as CF-Connecting-IP.
func WithForwardedHeader(name string) Option {
	name = strings.TrimSpace(name)
	need(name != "" && !strings.ContainsAny(name, " \t,:;"), `WithForwardedHeader(%q): write one header name, such as "Forwarded"`, name)
	return func(s *settings) { s.proxies.header = http.CanonicalHeaderKey(name) }
}

// WithIPv6Prefix sets how many leading bits of an IPv6 address make one client.
// The default is 64, since one subscriber commonly has that many to choose from.
func WithIPv6Prefix(bits int) Option {
	need(1 <= bits && bits <= 128, "WithIPv6Prefix(%d): write a length from 1 to 128, such as 56", bits)
	return func(s *settings) { s.ipv6Prefix = bits }
}

// ClientIP returns the key of r's client: the [Limiter.AddrKey] of its [Limiter.ClientAddr].
func (l *Limiter) ClientIP(r *http.Request) string {
	if l.proxies.ranges == nil {
		if host := publicIPv4(r.RemoteAddr); host != "" {
			return host
		}
	}
	addr, text := l.client(r)
	if addr.Is4() && !strings.Contains(text, ":") {
		return text // netip accepts an IPv4 address in one spelling only
	}
	return l.AddrKey(addr)
}

// publicIPv4 returns the address of a peer that is written as public IPv4 and a port,
// which is the commonest kind, without parsing it. For any other peer it returns "".
func publicIPv4(peer string) string {
	if strings.HasPrefix(peer, "10.") || strings.HasPrefix(peer, "127.") ||
		strings.HasPrefix(peer, "172.") || strings.HasPrefix(peer, "192.168.") {
		return ""
	}
	for i, dots := 0, 0; i < len(peer); i++ {
		switch c := peer[i]; {
		case c == ':' && dots == 3:
			return peer[:i]
		case c == '.':
			dots++
		case c < '0' || c > '9':
			return ""
		}
	}
	return ""
}

// ClientAddr returns the address of r's client. That is the peer's, unless the
// peer is a trusted proxy. The forwarding header is then read from the right, and the
// client is the first address in it that is not a trusted proxy. If an entry does not
// parse, or lies beyond 32 entries or 8 KiB, the last trusted address is the client.
//
// The result is not valid if the client has no IP address.
func (l *Limiter) ClientAddr(r *http.Request) netip.Addr {
	addr, _ := l.client(r)
	return plain(addr)
}

// AddrKey returns the key for an address: "192.0.2.1" however that is spelled in
// IPv6, a prefix such as "2001:db8::/64" for other IPv6, and "" for no address.
func (l *Limiter) AddrKey(addr netip.Addr) string {
	switch addr = plain(addr); {
	case !addr.IsValid():
		return ""
	case addr.Is4():
		return addr.String()
	}
	prefix, _ := addr.Prefix(l.ipv6Prefix) // the option checked the length
	return string(prefix.AppendTo(make([]byte, 0, 48)))
}

// client returns the client's address, and the text that it was read from.
func (l *Limiter) client(r *http.Request) (netip.Addr, string) {
	p := &l.proxies
	addr, text := forwarded.ParseAddr(r.RemoteAddr)
	if p.ranges == nil && !p.socket {
		if !l.proxyWarned.Load() && (addr.IsPrivate() || addr.IsLoopback() || !addr.IsValid()) {
			l.warnIfForwarded(r)
		}
		return addr, text
	}
	if trusted := contains(p.ranges, addr) || p.socket && !addr.IsValid(); !trusted {
		return addr, text
	}
	for hops := forwarded.NewHops(r.Header[p.header], p.header == "Forwarded"); ; {
		hop, hopText := hops.Next()
		if !hop.IsValid() {
			return addr, text
		}
		if addr, text = hop, hopText; !contains(p.ranges, addr) {
			return addr, text
		}
	}
}

func (l *Limiter) warnIfForwarded(r *http.Request) {
	for _, name := range [...]string{l.proxies.header, "Forwarded", "X-Real-Ip"} {
		if r.Header[name] != nil && l.proxyWarned.CompareAndSwap(false, true) {
			l.log().Warn("ratelimit: requests come through a proxy that is not trusted, so all of its clients share one count; "+
				"name it with WithTrustedProxies or WithTrustedSocket", "header", name)
		}
	}
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// plain returns addr without a zone, and as IPv4 if it stands for that.
func plain(addr netip.Addr) netip.Addr {
	if addr = addr.Unmap().WithZone(""); nat64.Contains(addr) {
		b := addr.As16()
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return addr
}

func contains(ranges []netip.Prefix, addr netip.Addr) bool {
	for _, p := range ranges {
		if p.Contains(addr) {
			return true
		}
	}
	return false
}

// checkRanges returns a copy of ranges with IPv4 written as IPv4.
func checkRanges(option string, ranges []netip.Prefix) []netip.Prefix {
	ranges = slices.Clone(ranges)
	for i, p := range ranges {
		need(p.IsValid(), `%s: a range is not valid: write one such as netip.MustParsePrefix("10.0.0.0/8")`, option)
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			ranges[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	return ranges
}
