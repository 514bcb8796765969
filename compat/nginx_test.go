package compat

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// nginxConfig runs one process, which writes nothing outside its own folder.
const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	proxy_cache_path cache keys_zone=pages:1m;
	server {
		listen %s;
		location / {
			proxy_pass %s;
			proxy_cache pages;
			proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
		}
	}
}
`

// nginxBefore starts an nginx in front of upstream, and returns its URL.
func nginxBefore(t *testing.T, upstream string) string {
	t.Helper()
	nginx, dir, addr := program(t, "nginx"), t.TempDir(), freeAddr(t)
	config := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, addr, upstream), 0o600))
	start(t, addr, nginx, "-p", dir, "-c", config, "-e", "stderr")
	return "http://" + addr
}

// clientAt returns a client whose connections come from a loopback address.
func clientAt(t *testing.T, ip string) *http.Client {
	t.Helper()
	ln, err := net.Listen("tcp", ip+":0")
	if err != nil {
		lacks(t, "add "+ip+" to the loopback interface: "+err.Error())
	}
	require.NoError(t, ln.Close())
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
	return &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}}
}

var forgeries = []http.Header{
	{},
	{"X-Forwarded-For": {"127.0.0.3"}},
	{"X-Forwarded-For": {"203.0.113.7, 127.0.0.1"}},
	{"X-Forwarded-For": {"203.0.113.7", "198.51.100.9"}},
	{"X-Forwarded-For": {`nonsense, "open quote`}},
	{"X-Real-Ip": {"203.0.113.7"}, "Forwarded": {"for=203.0.113.7"}},
}

// addressServer answers with the client's address, once for each forgery.
func addressServer(t *testing.T, trust ratelimit.Option) *httptest.Server {
	t.Helper()
	l := stillLimiter(trust)
	limit := l.Middleware(l.Bucket("ip", ratelimit.PerMinute(len(forgeries))).By(l.ClientIP))
	s := httptest.NewUnstartedServer(limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, l.ClientIP(r))
	})))
	t.Cleanup(s.Close)
	return s
}

func assertForgeriesChangeNothing(t *testing.T, url string) {
	t.Helper()
	for _, ip := range []string{"127.0.0.2", "127.0.0.3"} { // the second has its whole limit, though the first posed as it
		c := clientAt(t, ip)
		for _, forged := range forgeries {
			assert.Equal(t, ip, get(t, c, url, forged).body, forged)
		}
		for _, forged := range forgeries {
			got := get(t, c, url, forged)
			assert.Equal(t, http.StatusTooManyRequests, got.status, forged)
			assertOneSet(t, got.header, "0")
		}
	}
}

var trustNginx = ratelimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.1/32"))

func TestBehindNginxOverTCPAClientCannotForgeItsAddress(t *testing.T) {
	s := addressServer(t, trustNginx)
	s.Start()
	assertForgeriesChangeNothing(t, nginxBefore(t, s.URL))
}

func TestBehindNginxOnAUnixSocketAClientCannotForgeItsAddress(t *testing.T) {
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket's name
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "app.sock")
	ln, err := net.Listen("unix", socket)
	require.NoError(t, err)

	s := addressServer(t, ratelimit.WithTrustedSocket())
	require.NoError(t, s.Listener.Close())
	s.Listener = ln
	s.Start()
	assertForgeriesChangeNothing(t, nginxBefore(t, "http://unix:"+socket+":"))
}

func TestAClientThatGoesAroundNginxCannotForgeItsAddress(t *testing.T) {
	s := addressServer(t, trustNginx)
	s.Start()
	assertForgeriesChangeNothing(t, s.URL)
}

func TestNginxDoesNotServeOneClientsRefusalToAnother(t *testing.T) {
	l := stillLimiter(trustNginx)
	limited := l.Middleware(l.Bucket("ip", ratelimit.PerMinute(1)).By(l.ClientIP))(http.HandlerFunc(health))
	url := nginxBefore(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=300")
		w.Header().Set("X-Accel-Expires", "300")
		limited.ServeHTTP(w, r)
	})).URL)
	first, second := clientAt(t, "127.0.0.2"), clientAt(t, "127.0.0.3")
	assert.Equal(t, http.StatusOK, get(t, first, url+"/a", nil).status)
	assert.Equal(t, http.StatusOK, get(t, first, url+"/a", nil).status, "from the cache")
	assert.Equal(t, http.StatusTooManyRequests, get(t, first, url+"/b", nil).status)
	assert.Equal(t, http.StatusOK, get(t, second, url+"/b", nil).status)
}
