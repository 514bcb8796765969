package ratelimit

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/forwarded"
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

// A proxyWatch notices when a proxy is taken for a client, so that all the clients behind
// it share one count. Nothing that it reads has any effect on a key.
type proxyWatch struct {
	warned  atomic.Bool
	crowds  forwarded.Crowds
	headers []string // forwardingHeaders, and the one that is configured
}

// forwardingHeaders are those in which the common proxies name a client.
var forwardingHeaders = []string{"X-Forwarded-For", "Forwarded", "X-Real-Ip", "Cf-Connecting-Ip"}

func (w *proxyWatch) init(configured string) {
	if w.headers = forwardingHeaders; !slices.Contains(w.headers, configured) {
		w.headers = append([]string{configured}, w.headers...)
	}
}

// needsWatching reports whether r has a forwarding header that could still lead to a warning.
func (w *proxyWatch) needsWatching(r *http.Request) bool {
	return len(r.Header) > 0 && !w.warned.Load() &&
		slices.ContainsFunc(w.headers, func(name string) bool { return r.Header[name] != nil })
}

// watchProxies warns, once, if r shows that many clients are counted as one. r came
// from peer, and its client was taken to be addr, which was read from text. If whole
// is set, that was the first entry of the configured header, which then names no other client.
func (l *Limiter) watchProxies(r *http.Request, peer, addr netip.Addr, text string, whole bool) {
	if len(r.Header) == 0 || l.proxyWatch.warned.Load() {
		return
	}
	for _, name := range l.proxyWatch.headers {
		if whole && name == l.proxies.header {
			continue
		}
		lines := r.Header[name]
		if lines == nil || len(lines) == 1 && lines[0] == text {
			continue
		}
		// A private peer that forwards is a proxy beyond doubt. Any other may be lying.
		certain := !l.proxies.trustsAny() && (!peer.IsValid() || contains(privateRanges, peer))
		if !certain {
			first := forwarded.First(lines, name == "Forwarded")
			if !first.IsValid() || first == addr {
				continue
			}
			if !l.proxyWatch.crowds.Add(l.AddrKey(addr), l.AddrKey(first)) {
				return
			}
		}
		if l.proxyWatch.warned.CompareAndSwap(false, true) {
			l.Logger().Warn("ratelimit: many clients share one count, because a proxy is taken for the client; "+l.proxies.remedy(peer, addr, name), "header", name)
		}
		return
	}
}

// remedy says which option is missing when requests from peer are all counted as addr,
// though header names other clients. It leaves out the addresses, which are keys.
func (p *proxies) remedy(peer, addr netip.Addr, header string) string {
	// Trusting a proxy that passes on the client's own header would let clients choose their keys.
	var andHeader string
	if header != p.header {
		andHeader = ", and WithForwardedHeader(`" + header + "`) if your proxy writes that header"
	}
	switch {
	case contains(CloudflareRanges(), addr):
		return "behind Cloudflare, write WithTrustedProxies(CloudflareRanges()...) and WithForwardedHeader(`CF-Connecting-IP`)"
	case !addr.IsValid() && !p.socket:
		return "add WithTrustedSocket()" + andHeader
	case p.trusts(peer) && header != p.header:
		return "if your proxy writes that header, add WithForwardedHeader(`" + header + "`)"
	case contains(privateRanges, addr):
		return "add its range to WithTrustedProxies, or write WithTrustedProxies(PrivateRanges()...)" + andHeader
	case !p.trusts(peer):
		return "if the peer is your proxy, add its range to WithTrustedProxies (Google's are in GoogleRanges)" + andHeader
	}
	return "if the last address in that header is your balancer's own, add it to WithTrustedProxies; " +
		"on Google write WithTrustedProxies(GoogleRanges(address)...), and on Fly WithForwardedHeader(`Fly-Client-IP`)"
}
