package ratelimit

import (
	"encoding/binary"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

const defaultIPv6Prefix = 64

// WithIPv6Prefix sets how many leading bits of an IPv6 address make one client.
// The default is 64, since one subscriber commonly has that many to choose from.
func WithIPv6Prefix(bits int) Option {
	need(1 <= bits && bits <= 128, "WithIPv6Prefix(%d): write a length from 1 to 128, such as 56", bits)
	return func(s *settings) { s.ipv6Prefix = bits }
}

// ClientIP returns the key of r's client: the [Limiter.AddrKey] of its [Limiter.ClientAddr].
func (l *Limiter) ClientIP(r *http.Request) string {
	if l.proxies.ranges == nil && !l.proxyWatch.needsWatching(r) {
		if host := ipv4Host(r.RemoteAddr); host != "" {
			return host
		}
	}
	addr, text := l.client(r)
	if addr.Is4() && !strings.Contains(text, ":") {
		return text // netip accepts an IPv4 address in one spelling only
	}
	return l.AddrKey(addr)
}

// ipv4Host returns the address of a peer that is written as IPv4 and a port, which is
// the commonest kind, without parsing it. For any other peer it returns "".
func ipv4Host(peer string) string {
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
func (l *Limiter) AddrKey(addr netip.Addr) string { return addrKey(addr, l.ipv6Prefix) }

func addrKey(addr netip.Addr, ipv6Prefix int) string {
	switch addr = plain(addr); {
	case !addr.IsValid():
		return ""
	case addr.Is4():
		return addr.String()
	}
	prefix, _ := addr.Prefix(ipv6Prefix) // the option checked the length
	return string(appendPrefix(make([]byte, 0, 48), prefix))
}

// appendPrefix is [netip.Prefix.AppendTo] for a masked IPv6 prefix. That spends most of its time
// on finding the longest run of zeros, which for up to 64 bits is always the one at the end.
func appendPrefix(b []byte, p netip.Prefix) []byte {
	all := p.Addr().As16()
	rest := binary.BigEndian.Uint64(all[:])
	if p.Bits() > 64 || rest == 0 {
		return p.AppendTo(b)
	}
	for ; rest != 0; rest <<= 16 {
		b = append(strconv.AppendUint(b, rest>>48, 16), ':')
	}
	return strconv.AppendInt(append(b, ":/"...), int64(p.Bits()), 10)
}

// client returns the client's address, and the text that it was read from.
func (l *Limiter) client(r *http.Request) (netip.Addr, string) {
	p := &l.proxies
	peer, text := forwarded.ParseAddr(r.RemoteAddr)
	addr, whole := peer, false
	if p.trusts(peer) {
		hops := forwarded.NewHops(r.Header[p.header], p.header == "Forwarded")
		for hop, hopText := hops.Next(); hop.IsValid(); hop, hopText = hops.Next() {
			if addr, text = hop, hopText; !contains(p.ranges, addr) {
				whole = hops.AtEnd()
				break
			}
		}
	}
	l.watchProxies(r, peer, addr, text, whole)
	return addr, text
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
