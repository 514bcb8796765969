package ratelimit

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// proxies says whose forwarding header to believe.
type proxies struct {
	ranges []netip.Prefix
	socket bool
	header string // "" until New has filled in the default
}

func (p *proxies) trustsAny() bool { return p.ranges != nil || p.socket }

func (p *proxies) trusts(peer netip.Addr) bool {
	return contains(p.ranges, peer) || p.socket && !peer.IsValid()
}

// WithTrustedProxies names the proxies in front of the server. Only when the peer
// is one of them is the forwarding header read. By default none is trusted, and
// the client is the peer. [PrivateRanges], [CloudflareRanges] and [GoogleRanges] have
// the proxies of the common platforms.
func WithTrustedProxies(ranges ...netip.Prefix) Option {
	ranges = checkRanges("WithTrustedProxies", ranges)
	return func(s *settings) { s.proxies.ranges = append(s.proxies.ranges, ranges...) }
}

// WithTrustedSocket trusts a peer that has no IP address: a proxy on a Unix socket.
func WithTrustedSocket() Option { return func(s *settings) { s.proxies.socket = true } }

// WithForwardedHeader names the one header that trusted proxies write: by default
// X-Forwarded-For, or else Forwarded or one such as CF-Connecting-IP. [New] panics
// if no proxy is trusted, since the header would never be read.
func WithForwardedHeader(name string) Option {
	name = strings.TrimSpace(name)
	need(name != "" && !strings.ContainsAny(name, " \t,:;"), `WithForwardedHeader(%q): write one header name, such as "Forwarded"`, name)
	return func(s *settings) { s.proxies.header = http.CanonicalHeaderKey(name) }
}

// PrivateRanges returns the addresses that cannot come from the internet: private,
// shared (100.64.0.0/10), link-local and loopback. The proxies of AWS, Cloud Run, Fly,
// Heroku and Kubernetes connect from these. Whoever else has such an address can choose
// their own key once they are trusted, so name narrower ranges if clients have them too.
func PrivateRanges() []netip.Prefix { return slices.Clone(privateRanges) }

var privateRanges = parseRanges("10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 169.254.0.0/16 127.0.0.0/8 fc00::/7 fe80::/10 ::1/128")

// CloudflareRanges returns the addresses of Cloudflare's proxies, as
// https://www.cloudflare.com/ips/ listed them in November 2026. Use them with
// WithForwardedHeader("CF-Connecting-IP").
func CloudflareRanges() []netip.Prefix {
	return parseRanges(`103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 104.16.0.0/13 104.24.0.0/14 108.162.192.0/18
		131.0.72.0/22 141.101.64.0/18 162.158.0.0/15 172.64.0.0/13 173.245.48.0/20 188.114.96.0/20 190.93.240.0/20
		197.234.240.0/22 198.41.128.0/17
		2400:cb00::/32 2405:8100::/32 2405:b500::/32 2606:4700::/32 2803:f800::/32 2a06:98c0::/29 2c0f:f248::/32`)
}

// GoogleRanges returns the proxies to trust behind a Google Cloud Application Load
// Balancer: Google's front ends, the [PrivateRanges], and the balancer's own public
// addresses, one of which it puts last in X-Forwarded-For.
func GoogleRanges(balancer netip.Addr, more ...netip.Addr) []netip.Prefix {
	ranges := append(parseRanges("35.191.0.0/16 130.211.0.0/22 2600:2d00:1:1::/64 2600:2d00:1:b029::/64"), privateRanges...)
	for _, addr := range append([]netip.Addr{balancer}, more...) {
		ranges = append(ranges, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return ranges
}

func parseRanges(list string) (ranges []netip.Prefix) {
	for text := range strings.FieldsSeq(list) {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	return ranges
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

func contains(ranges []netip.Prefix, addr netip.Addr) bool {
	for _, p := range ranges {
		if p.Contains(addr) {
			return true
		}
	}
	return false
}
