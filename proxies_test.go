package ratelimit_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit"
)

// A platform is the shape of the requests that one hosting platform passes on. In
// headers, CLIENT is the client's address and SENT is the X-Forwarded-For that it sent.
type platform struct {
	name, peer string
	headers    []string
}

var (
	cloudflare = platform{"Cloudflare", "172.68.1.2:1", []string{"X-Forwarded-For: SENT,CLIENT", "CF-Connecting-IP: CLIENT"}}
	aws        = platform{"AWS", "172.31.4.5:1", []string{"X-Forwarded-For: SENT, CLIENT"}}
	google     = platform{"Google's balancer", "35.191.7.8:1", []string{"X-Forwarded-For: SENT,CLIENT,203.0.113.10"}}
	googleRun  = platform{"Google's balancer before Cloud Run", "169.254.169.126:1", google.headers}
	cloudRun   = platform{"Cloud Run", "169.254.169.126:1", []string{"X-Forwarded-For: SENT,CLIENT"}}
	fly        = platform{"Fly", "172.16.3.4:1", []string{"X-Forwarded-For: SENT, CLIENT, 203.0.113.10", "Fly-Client-IP: CLIENT"}}
	heroku     = platform{"Heroku", "10.1.2.3:1", aws.headers}
	ingress    = platform{"ingress-nginx", "10.244.0.9:1", []string{"X-Forwarded-For: CLIENT", "X-Real-IP: CLIENT", "X-Original-Forwarded-For: SENT"}}
)

func (p platform) request(client, sent string) *http.Request {
	fill := strings.NewReplacer("CLIENT", client, "SENT", sent)
	var headers []string
	for _, header := range p.headers {
		headers = append(headers, fill.Replace(header))
	}
	return from(p.peer, headers...)
}

// crowd has n clients make two requests each through p.
func (g *rig) crowd(p platform, n int) {
	for i := range 2 * n {
		g.ClientIP(p.request(fmt.Sprintf("198.51.100.%d", i/2), ""))
	}
}

// These lines are those of docs/proxies.md.
func TestEachPlatformsLineFindsTheClient(t *testing.T) {
	lines := map[*ratelimit.Limiter][]platform{}

	// AWS's Application Load Balancer, Cloud Run, Heroku, or a Kubernetes ingress:
	l := ratelimit.New(ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...))
	lines[l] = []platform{aws, cloudRun, heroku, ingress}

	// Cloudflare:
	l = ratelimit.New(ratelimit.WithTrustedProxies(ratelimit.CloudflareRanges()...), ratelimit.WithForwardedHeader("CF-Connecting-IP"))
	lines[l] = []platform{cloudflare}

	// Fly:
	l = ratelimit.New(ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...), ratelimit.WithForwardedHeader("Fly-Client-IP"))
	lines[l] = []platform{fly}

	// Google's Application Load Balancer, with its own public address:
	l = ratelimit.New(ratelimit.WithTrustedProxies(ratelimit.GoogleRanges(netip.MustParseAddr("203.0.113.10"))...))
	lines[l] = []platform{google, googleRun, cloudRun}

	for l, platforms := range lines {
		for _, p := range platforms {
			for _, sent := range []string{"", "192.0.2.66", "192.0.2.66, 10.0.0.1, 203.0.113.10", "nonsense"} {
				assert.Equal(t, "198.51.100.7", l.ClientIP(p.request("198.51.100.7", sent)), p.name)
				assert.Equal(t, "2001:db8::/64", l.ClientIP(p.request("2001:db8::7", sent)), p.name)
			}
			p.peer = "192.0.2.1:1"
			assert.Equal(t, "192.0.2.1", l.ClientIP(p.request("198.51.100.7", "")), "around %s", p.name)
		}
	}
}

func TestAHundredClientsOnOneKeyAreLoggedWithWhatToWrite(t *testing.T) {
	type options = []ratelimit.Option
	private := ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...)
	wrongRange := ratelimit.WithTrustedProxies(netip.MustParsePrefix("192.168.0.0/16"))
	for _, c := range []struct {
		platform platform
		opts     options
		remedy   string
	}{
		{cloudflare, nil, "CloudflareRanges"},
		{google, nil, "GoogleRanges"},
		{platform{"a public proxy", "192.0.2.1:1", []string{"Forwarded: for=CLIENT"}}, nil, "if the peer is your proxy"},
		{heroku, options{wrongRange}, "PrivateRanges"},
		{cloudRun, options{ratelimit.WithTrustedSocket()}, "PrivateRanges"},
		{platform{"a socket", "@", aws.headers}, options{private}, "WithTrustedSocket"},
		{googleRun, options{private}, "GoogleRanges"},
		{fly, options{private}, "Fly-Client-IP"},
		{platform{"nginx", "127.0.0.1:1", []string{"X-Real-IP: CLIENT"}}, options{wrongRange}, "and WithForwardedHeader(`X-Real-Ip`)"},
		{platform{"Akamai", "192.0.2.1:1", []string{"True-Client-IP: CLIENT"}}, options{wrongRange, ratelimit.WithForwardedHeader("True-Client-IP")}, "if the peer"},
		{aws, options{private, ratelimit.WithForwardedHeader("X-Real-IP")}, "WithForwardedHeader(`X-Forwarded-For`)"},
		{
			platform{"Cloudflare before an ingress", ingress.peer, []string{"X-Forwarded-For: 172.68.1.2", "CF-Connecting-IP: CLIENT"}},
			options{private}, "WithForwardedHeader(`CF-Connecting-IP`)",
		},
	} {
		g := newRig(t, c.opts...)
		g.crowd(c.platform, 99)
		assert.Empty(t, g.log.String(), c.platform.name)
		g.crowd(c.platform, 100)
		assert.Contains(t, g.log.String(), c.remedy, c.platform.name)
		g.crowd(c.platform, 250)
		assert.Equal(t, 1, g.log.lines(), c.platform.name)
		assert.NotRegexp(t, `\d+\.\d+\.\d+\.\d+`, g.log.String())
	}
}

func TestACrowdIsSeenWhenEachProxyAddsAHeaderLineOfItsOwn(t *testing.T) {
	g := newRig(t, ratelimit.WithTrustedProxies(ratelimit.PrivateRanges()...))
	g.crowd(platform{"HAProxy", "10.1.2.3:1", []string{"X-Forwarded-For: CLIENT", "X-Forwarded-For: 203.0.113.10"}}, 100)
	assert.Contains(t, g.log.String(), "many clients share one count")
}

func TestARightSetUpLogsNothing(t *testing.T) {
	g := newRig(t, ratelimit.WithTrustedProxies(ratelimit.GoogleRanges(netip.MustParseAddr("203.0.113.10"))...))
	for _, p := range []platform{aws, google, cloudRun, fly, ingress} {
		g.crowd(p, 250)
	}
	assert.Empty(t, g.log.String())
}

func TestAFloodOfOtherKeysDoesNotHideACrowd(t *testing.T) {
	g := newRig(t)
	before := heap()
	for i := range 100_000 {
		g.ClientIP(from(fmt.Sprintf("[2001:db8:%x:%x::1]:1", i>>8, i&255), "X-Forwarded-For: 192.0.2.66"))
		if i%500 == 0 {
			g.ClientIP(google.request(fmt.Sprintf("198.51.100.%d", i/500), ""))
		}
	}
	assert.Less(t, heap()-before, int64(2<<20))
	assert.Equal(t, 1, g.log.lines())
}

func TestAForwardedHeaderNeedsATrustedProxy(t *testing.T) {
	assert.Contains(t, panicOf(func() { ratelimit.New(ratelimit.WithForwardedHeader("X-Forwarded-For")) }), "add WithTrustedProxies")
}
