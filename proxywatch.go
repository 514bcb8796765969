package ratelimit

import (
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/forwarded"
)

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
