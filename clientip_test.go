package ratelimit_test

import (
	"encoding/binary"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratelimit/ratelimit"
)

var trusting = ratelimit.WithTrustedProxies(
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("::ffff:172.16.0.0/108"))

func TestOneClientHasOneKeyHoweverItsAddressIsWritten(t *testing.T) {
	l := ratelimit.New(trusting)
	for key, spellings := range map[string][]string{
		"203.0.113.7":       {"203.0.113.7:50001", "203.0.113.7:50002", "203.0.113.7"},
		"2001:db8::/64":     {"[2001:db8::1]:443", "2001:db8::1", "[2001:DB8::ffff:2]", "[2001:db8::1%eth0]:1"},
		"2001:db8:0:1::/64": {"2001:db8:0:1::1"},
		"192.0.2.1":         {"192.0.2.1", "::ffff:192.0.2.1", "[::ffff:c000:201]:1", "64:ff9b::192.0.2.1"},
		"fd00::/64":         {"[fd00::1%Ethernet [2]]:4000"},
		"192.0.2.2":         {"::ffff:192.0.2.2"},
	} {
		for _, addr := range spellings {
			assert.Equal(t, key, l.ClientIP(from(addr)), addr)
			assert.Equal(t, key, l.ClientIP(from("10.0.0.1:1", "X-Forwarded-For: "+addr)), addr)
			assert.Equal(t, key, l.AddrKey(l.ClientAddr(from(addr))), addr)
		}
	}
	assert.Equal(t, "2001:db8:0:100::/56", ratelimit.New(ratelimit.WithIPv6Prefix(56)).ClientIP(from("2001:db8:0:1ff::1")))
}

func TestTheHeaderIsReadFromTheRightAndOnlyFromATrustedPeer(t *testing.T) {
	l := ratelimit.New(trusting)
	for _, c := range []struct {
		peer  string
		lines []string
		want  string
	}{
		{"10.0.0.1:1", []string{"198.51.100.9", "203.0.113.7, 10.0.0.2"}, "203.0.113.7"},
		{"192.0.2.5:1", []string{"198.51.100.9", "203.0.113.7, 10.0.0.2"}, "192.0.2.5"},
		{"10.0.0.1:1", []string{"198.51.100.9", "", " 10.0.0.3 ,,\t10.0.0.2, "}, "198.51.100.9"},
		{"10.0.0.1:1", []string{"203.0.113.7, unknown, 10.0.0.2"}, "10.0.0.2"},
		{"10.0.0.1:1", []string{"203.0.113.7, 010.0.0.2"}, "10.0.0.1"},
		{"10.0.0.1:1", []string{"203.0.113.7, [::1"}, "10.0.0.1"},
		{"10.0.0.1:1", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"10.0.0.1:1", nil, "10.0.0.1"},
		{"[fe80::1%eth0]:4000", []string{"203.0.113.7"}, "203.0.113.7"},
		{"[::ffff:10.0.0.1]:1", []string{"203.0.113.7, 172.16.0.1"}, "203.0.113.7"},
		{"[64:ff9b::10.0.0.1]:1", []string{"203.0.113.7"}, "10.0.0.1"},
		{"@", []string{"203.0.113.7"}, ""},
		{"", nil, ""},
		{"10.0.0.1:1", []string{strings.Repeat("x", 1<<20) + ", 203.0.113.7"}, "203.0.113.7"},
		{"10.0.0.1:1", []string{"203.0.113.7" + strings.Repeat(" ", 1<<20)}, "10.0.0.1"},
		{"10.0.0.1:1", []string{"203.0.113.7" + strings.Repeat(" ", 8192-len("3.0.113.7"))}, "10.0.0.1"},
		{"10.0.0.1:1", []string{"203.0.113.7" + strings.Repeat(", 10.0.0.2", 31)}, "203.0.113.7"},
		{"10.0.0.1:1", []string{"203.0.113.7" + strings.Repeat(", 10.0.0.2", 32)}, "10.0.0.2"},
	} {
		r := from(c.peer, "X-Real-IP: 192.0.2.66", "Forwarded: for=192.0.2.66")
		r.Header["X-Forwarded-For"] = c.lines
		assert.Equal(t, c.want, l.ClientIP(r), "%s %.60q", c.peer, c.lines)
	}
}

func TestOtherForwardingHeaders(t *testing.T) {
	l := ratelimit.New(trusting, ratelimit.WithForwardedHeader("forwarded"))
	for header, want := range map[string]string{
		`for=198.51.100.9, For="[2001:db8::1]:443";proto=https, by=x; for=10.0.0.2`: "2001:db8::/64",
		`for=203.0.113.7;host="a, for=192.0.2.66;b"`:                                "203.0.113.7",
		`for=203.0.113.7;host="\", for=192.0.2.66;b=\\"`:                            "203.0.113.7",
		`for="192.0.2.66, for=203.0.113.7`:                                          "203.0.113.7",
		`for=203.0.113.7, for=_hidden`:                                              "10.0.0.1",
		`for=203.0.113.7, proto=https`:                                              "10.0.0.1",
	} {
		assert.Equal(t, want, l.ClientIP(from("10.0.0.1:1", "Forwarded: "+header, "X-Forwarded-For: 192.0.2.66")), header)
	}

	l = ratelimit.New(ratelimit.WithTrustedSocket(), ratelimit.WithForwardedHeader("CF-Connecting-IP"))
	assert.Equal(t, "203.0.113.7", l.ClientIP(from("@", "CF-Connecting-IP: 203.0.113.7")))
	assert.Equal(t, "10.0.0.1", l.ClientIP(from("10.0.0.1:1", "CF-Connecting-IP: 203.0.113.7")))
}

func TestAProxyThatIsNotTrustedIsLoggedOnce(t *testing.T) {
	g := newRig(t)
	g.ClientIP(from("10.0.0.1:1"))
	g.ClientIP(from("192.0.2.5:1", "X-Forwarded-For: 203.0.113.7"))
	assert.Empty(t, g.log.String())
	for range 3 {
		assert.Equal(t, "10.0.0.1", g.ClientIP(from("10.0.0.1:1", "X-Forwarded-For: 203.0.113.7")))
	}
	assert.Equal(t, 1, g.log.lines())
	assert.Contains(t, g.log.String(), "WithTrustedProxies")
	assert.NotRegexp(t, `10\.0\.0\.1|203\.0`, g.log.String())

	for _, peer := range []string{"127.0.0.1:1", "172.16.0.1:1", "192.168.0.1:1", "169.254.169.126:1", "100.64.0.1:1", "[fe80::1%eth0]:1", "[fd00::1]:1", "@"} {
		g := newRig(t)
		g.ClientIP(from(peer, "Forwarded: for=203.0.113.7"))
		assert.Equal(t, 1, g.log.lines(), peer)
	}
}

// Nothing that a client writes changes how the entries that proxies append are read.
func FuzzForwardingHeaders(f *testing.F) {
	for _, seed := range []string{"", "192.0.2.66", `for="`, `for=192.0.2.66;x="\`, "[::1]:1,,", "::ffff:10.0.0.1%x"} {
		f.Add(seed)
	}
	lists, rfc7239 := ratelimit.New(trusting), ratelimit.New(trusting, ratelimit.WithForwardedHeader("Forwarded"))
	f.Fuzz(func(t *testing.T, forged string) {
		r := from("10.0.0.1:1")
		r.Header["X-Forwarded-For"] = []string{forged + ", 203.0.113.7, 10.0.0.2"}
		host := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(forged[:min(len(forged), 1000)])
		r.Header["Forwarded"] = []string{forged + `, for=203.0.113.7;host="` + host + `", for="10.0.0.2:1"`}
		require.Equal(t, "203.0.113.7", lists.ClientIP(r))
		require.Equal(t, "203.0.113.7", rfc7239.ClientIP(r))

		r.Header["X-Forwarded-For"], r.Header["Forwarded"] = []string{forged}, []string{forged}
		for _, l := range []*ratelimit.Limiter{lists, rfc7239} {
			require.True(t, l.ClientAddr(r).IsValid())
			require.Equal(t, l.AddrKey(l.ClientAddr(r)), l.ClientIP(r))
		}
	})
}

func TestAnIPv6KeyIsItsPrefixAsNetipWritesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all [16]byte
		for i := 0; i < len(all); i += 2 {
			binary.BigEndian.PutUint16(all[i:], rapid.SampledFrom([]uint16{0, 0, 1, 0xab, 0xf00, 0x2001}).Draw(t, "group"))
		}
		addr, bits := netip.AddrFrom16(all), rapid.IntRange(1, 128).Draw(t, "bits")
		assert.Equal(t, netip.PrefixFrom(addr, bits).Masked().String(), ratelimit.New(ratelimit.WithIPv6Prefix(bits)).AddrKey(addr))
	})
}
