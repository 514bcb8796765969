package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/metrics"
)

// setsHeader is a handler that touches the header map, so ours are checked again.
var setsHeader = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
	w.Header()["Content-Type"] = nil
	w.WriteHeader(http.StatusOK)
})

var succeeds = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	ratelimit.Succeeded(r.Context())
	w.WriteHeader(http.StatusOK)
})

func fromBrowser(r *http.Request) {
	for name := range strings.FieldsSeq("Accept Accept-Encoding Accept-Language Cookie Referer Sec-Fetch-Dest Sec-Fetch-Mode Sec-Fetch-Site User-Agent") {
		r.Header.Set(name, "x")
	}
}

func httpPaths() []path {
	serving := func(name string, h http.Handler, change func(*http.Request), opts ...ratelimit.Option) path {
		return path{name, func() op { return requests(ratelimit.PerIP(roomy, opts...)(h), http.StatusOK, change)() }}
	}
	peer := func(addr string, header ...string) func(*http.Request) {
		return func(r *http.Request) {
			if r.RemoteAddr = addr; header != nil {
				r.Header.Set(header[0], header[1])
			}
		}
	}
	counting := func(name string, h http.Handler, count func(*ratelimit.Limiter, ...ratelimit.Rule) middleware) path {
		return onBucket(name, roomy, func(l *ratelimit.Limiter, b *ratelimit.Bucket) op {
			return requests(count(l, b.By(l.ClientIP))(h), http.StatusOK, nil)()
		})
	}
	proxy := ratelimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8"))
	return []path{
		serving("`PerIP`", handler, nil),
		{"`PerIP`, 6,000 a minute, 1,000 clients", func() op {
			h, w, r := ratelimit.PerIP(ratelimit.PerMinute(6000))(handler), newWriter(), httptest.NewRequest(http.MethodGet, "/", nil)
			peers := addresses(1000)
			for i := range peers {
				peers[i] += ":443"
			}
			return cycle(func(peer string) bool { r.RemoteAddr = peer; return w.serve(h, r) == http.StatusOK }, peers, true)
		}},
		serving("`PerIP`, the handler sets a header", setsHeader, nil),
		serving("`PerIP`, with metrics", handler, nil, metrics.Register(prometheus.NewRegistry())),
		serving("`PerIP`, a request with a browser's headers", handler, fromBrowser),
		serving("`PerIP`, IPv6", handler, peer("[2001:db8:1:2:3:4:5:6]:443")),
		serving("`PerIP`, `X-Forwarded-For`", handler, peer("10.0.0.1:1", "X-Forwarded-For", "203.0.113.7, 10.0.0.2"), proxy),
		serving("`PerIP`, `Forwarded`", handler, peer("10.0.0.1:1", "Forwarded", "for=203.0.113.7;proto=https, for=10.0.0.2"),
			proxy, ratelimit.WithForwardedHeader("Forwarded")),
		serving("`PerIP`, a forwarding header of 1 MiB", handler, peer("10.0.0.1:1", "X-Forwarded-For", strings.Repeat("9", 1<<20)), proxy),
		serving("`PerIP`, `HeadersIETF`", handler, nil, ratelimit.WithHeaders(ratelimit.HeadersIETF)),
		serving("`PerIP`, `HeadersX`", handler, nil, ratelimit.WithHeaders(ratelimit.HeadersX)),
		serving("`PerIP`, `HeadersOnRefusal`", handler, nil, ratelimit.WithHeaders(ratelimit.HeadersOnRefusal)),
		serving("`PerIP`, `HeadersNone`", handler, nil, ratelimit.WithHeaders(ratelimit.HeadersNone)),
		serving("`PerIP`, with exempt routes", handler, nil, ratelimit.WithExemptRoutes("GET /healthz", "/static/")),
		serving("`PerIP`, stacked on another", ratelimit.PerIP(roomy.WithBurst(hotCount/2))(handler), nil),
		onBucket("a rule `On` another route", roomy, func(l *ratelimit.Limiter, b *ratelimit.Bucket) op {
			return requests(l.Middleware(b.By(l.ClientIP).On("POST /login", "GET /v1/items/{id}"))(handler), http.StatusOK, nil)()
		}),
		counting("`CountAttempts`, a success", succeeds, (*ratelimit.Limiter).CountAttempts),
		counting("`CountAttempts`, a failure", handler, (*ratelimit.Limiter).CountAttempts),
		counting("`CountUnauthorized`, a 200", handler, (*ratelimit.Limiter).CountUnauthorized),
	}
}

// notification returns a broadcast of about size bytes, most of it in data.
func notification(size int) []byte {
	b := []byte(`{"contents":{"en":"Your order has shipped and will arrive on Tuesday."},"headings":{"en":"Shipped"},"data":{"n":0`)
	for i := 0; len(b) < size-80; i++ {
		b = fmt.Appendf(b, `,"key%d":"value \"%d\" é","n%[1]d":[%[1]d,true]`, i, i)
	}
	return append(b, `},"included_segments":["All"]}`...)
}

func policy() ratelimit.Policy {
	p := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{Key: "key", App: "app"}, nil })
	p.IP, p.Send, p.Broadcast, p.Read, p.Audience = roomy, roomy, roomy, roomy, roomy
	return p
}

func posting(body io.Reader) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/api/v1/notifications", io.NopCloser(body))
	r.Header.Set("Content-Type", "application/json")
	return r
}

func enforcing(name, method string, body []byte, want int) path {
	return sending(name, method, body, want, func() http.Handler { return ratelimit.New().Enforce(policy()).Handler(handler) })
}

func sending(name, method string, body []byte, want int, build func() http.Handler) path {
	return path{name, func() op {
		h, w := build(), newWriter()
		reader := bytes.NewReader(body)
		r := posting(reader)
		r.Method = method
		r.ContentLength = int64(len(body))
		return func(int) bool {
			reader.Reset(body)
			return w.serve(h, r) == want
		}
	}}
}

func bodyPaths() []path {
	paths := []path{
		enforcing("`Enforce`, a read", http.MethodGet, nil, http.StatusOK),
		enforcing("`Enforce`, a send of 60 B", http.MethodPost, []byte(`{"include_external_ids":["u1"],"contents":{"en":"Shipped"}}`), http.StatusOK),
		sending("`Enforce` and `SizeLimits.Handler`, 200 B", http.MethodPost, notification(200), http.StatusOK, func() http.Handler {
			return ratelimit.New().Enforce(policy()).Handler(ratelimit.DefaultSizeLimits().Handler(handler))
		}),
	}
	for _, size := range []struct {
		name  string
		bytes int
	}{{"200 B", 200}, {"50 KB", 50_000}, {"1 MiB", 1 << 20}} {
		body := notification(size.bytes)
		paths = append(paths,
			enforcing("`Enforce`, a broadcast of "+size.name, http.MethodPost, body, http.StatusOK),
			path{"— of which `Classify`", func() op {
				classify, r := policy().Classify, posting(nil)
				return func(int) bool { return len(must(classify(r, body)).Segments) == 1 }
			}},
			path{"— `json.Unmarshal` of its two fields, for scale", func() op {
				return func(int) bool {
					var send struct {
						Segments []string `json:"included_segments"`
						Tag      string
					}
					return json.Unmarshal(body, &send) == nil && len(send.Segments) == 1
				}
			}},
			path{"— `SizeLimits.Apply` on it", func() op {
				var n ratelimit.Notification
				ok(json.Unmarshal(body, &n))
				return func(int) bool { return (ratelimit.DefaultSizeLimits().Apply(&n) == nil) == (size.bytes < 4096) }
			}})
	}
	var segments []byte
	for i := 0; len(segments) < 1e6; i++ {
		segments = fmt.Appendf(segments, `"s%d",`, i)
	}
	return append(paths,
		enforcing("`Enforce`, a body over the cap", http.MethodPost, make([]byte, 2<<20), http.StatusRequestEntityTooLarge),
		enforcing("`Enforce`, 1 MB of nesting", http.MethodPost, []byte(`{"tag":`+strings.Repeat("[", 1e6)), http.StatusBadRequest),
		enforcing("`Enforce`, 1 MB of segments", http.MethodPost, fmt.Appendf(nil, `{"included_segments":[%s"s"]}`, segments), http.StatusUnprocessableEntity))
}
