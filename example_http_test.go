package ratelimit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/ratelimit/ratelimit"
)

// show sends h a request, and prints the status and some headers.
func show(h http.Handler, r *http.Request, headers ...string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	line := []string{strconv.Itoa(w.Code)}
	for _, name := range headers {
		line = append(line, w.Header().Get(name))
	}
	fmt.Println(strings.TrimSpace(strings.Join(line, " ")))
}

// These stand in for what authentication has verified and put into the context.
func verifiedKeyID(*http.Request) string { return "key-1" }
func planOf(*http.Request) string        { return "free" }

func ExamplePerIP() {
	var handler http.Handler = ok
	handler = ratelimit.PerIP(ratelimit.PerMinute(100))(handler)

	show(handler, request("GET /", ""), "RateLimit-Limit", "RateLimit-Remaining")
	// Output: 200 100 99
}

func ExampleLimiter_Middleware() {
	mux := ok
	l := ratelimit.New()
	requests := l.Bucket("requests", ratelimit.PerMinute(100))
	uploads := l.Bucket("uploads", ratelimit.PerMinute(10))
	h := l.Middleware(requests.By(l.ClientIP), uploads.By(l.ClientIP).On("POST /upload"))(mux)

	show(h, request("POST /upload", ""), "RateLimit-Remaining", "RateLimit-Policy")
	show(h, request("GET /", ""), "RateLimit-Policy")
	// Output:
	// 200 9 100;w=60;burst=100;name="requests", 10;w=60;burst=10;name="uploads"
	// 200 100;w=60;burst=100;name="requests"
}

// A rule applies to every spelling of a path that some router might serve as that route.
func ExampleRule_On() {
	l := ratelimit.New(stopped())
	exports := l.Bucket("exports", ratelimit.PerHour(10))
	h := l.Middleware(exports.By(verifiedKeyID).On("POST /export"))(ok)

	for _, line := range []string{"POST /export", "POST /Export/", "GET /export"} {
		show(h, request(line, ""), "RateLimit-Remaining")
	}
	// Output:
	// 200 9
	// 200 8
	// 200
}

// A rule may pick the cost, and the limit of the caller's plan.
func ExampleRule() {
	l, mux := ratelimit.New(stopped()), ok
	plans := map[string]ratelimit.Limit{"free": ratelimit.PerSecond(10), "paid": ratelimit.PerSecond(100)}
	calls := l.Bucket("calls", plans["free"])
	h := l.Middleware(func(r *http.Request) ratelimit.Draw {
		draw := calls.For(verifiedKeyID(r)).Under(plans[planOf(r)])
		if r.URL.Path == "/export" {
			return draw.Cost(10)
		}
		return draw
	})(mux)

	show(h, request("GET /", ""), "RateLimit-Remaining")
	show(h, request("GET /export", ""), "RateLimit-Remaining", "Retry-After")
	// Output:
	// 200 9
	// 429 9 1
}

func ExampleLimiter_Admit() {
	l := ratelimit.New(stopped())
	audience := l.Bucket("audience", ratelimit.PerMinute(1))

	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app, segment := "shop", r.FormValue("segment")
		if !l.Admit(w, r, audience.For(app, segment)) {
			return // the 429 has been written
		}
		w.WriteHeader(http.StatusCreated)
	})

	show(h, request("POST /?segment=all", ""))
	show(h, request("POST /?segment=all", ""), "Retry-After")
	// Output:
	// 201
	// 429 60
}

func ExampleLimiter_SetHeaders() {
	l := ratelimit.New(stopped())
	tickets := l.Bucket("tickets", ratelimit.PerMinute(1))

	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		decisions, err := l.TakeBatch(r.Context(), tickets.For("acme"), tickets.For("acme"))
		if err != nil {
			ratelimit.WriteError(w, r, err)
			return
		}
		if !l.SetHeaders(w, decisions...) {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		// Write an answer for each item.
	})

	show(h, request("POST /", ""))
	show(h, request("POST /", ""), "Retry-After")
	// Output:
	// 200
	// 429 60
}

// readLogin stands for an application's own code, which takes a form or JSON.
func readLogin(r *http.Request) (user, password string) {
	body := struct{ User, Password string }{r.PostFormValue("user"), r.PostFormValue("password")}
	if r.Header.Get("Content-Type") == "application/json" {
		_ = json.NewDecoder(r.Body).Decode(&body) // a broken body is a wrong password
	}
	return body.User, body.Password
}

func ExampleLimiter_CountAttempts() {
	passwordIsRight := func(_, password string) bool { return password == "right" }

	l := ratelimit.New(ratelimit.WithHeaders(ratelimit.HeadersNone))
	addresses := l.Bucket("login-address", ratelimit.PerHour(100).WithBurst(20))
	accounts := l.Bucket("login-account", ratelimit.PerHour(20).WithBurst(5))

	login := l.CountAttempts(addresses.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password := readLogin(r)
		user = strings.ToLower(strings.TrimSpace(user)) // the name that you look up
		if !l.Admit(w, r, accounts.For(user)) {
			return
		}
		if !passwordIsRight(user, password) {
			fmt.Fprintln(w, "Wrong name or password.")
			return
		}
		ratelimit.Succeeded(r.Context())
		http.Redirect(w, r, "/home", http.StatusSeeOther)
	}))

	const form, inJSON = "Content-Type: application/x-www-form-urlencoded", "Content-Type: application/json"
	show(login, request("POST /login", "user=ann&password=right", form))
	for range 2 {
		show(login, request("POST /login?user=other", "user=Ann&password=wrong", form))
		show(login, request("POST /login", `{"user":"ann","password":"wrong"}`, inJSON))
		show(login, request("POST /login", `{"user":"ann ","password":"wrong"}`, inJSON))
	}
	show(login, request("POST /login", `{"user":"bob","password":"right"}`, inJSON))
	// Output:
	// 303
	// 200
	// 200
	// 200
	// 200
	// 200
	// 429
	// 303
}

func ExampleOmitHeaders() {
	h := ratelimit.PerIP(ratelimit.PerMinute(100))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "public, max-age=300")
		ratelimit.OmitHeaders(w)
	}))

	w := httptest.NewRecorder()
	h.ServeHTTP(w, request("GET /catalog", ""))
	fmt.Printf("%d %q\n", w.Code, w.Header().Get("RateLimit-Remaining"))
	// Output: 200 ""
}

func ExampleEnforcer_ForAudience() {
	l := ratelimit.New()
	e := l.Enforce(ratelimit.DefaultPolicy(nil))

	draws := e.ForAudience(ratelimit.Caller{App: "shop"}, ratelimit.Audience{Segments: []string{"All"}})
	err := l.Reset(ctx, draws...)

	fmt.Println(len(draws), err)
	// Output: 1 <nil>
}

// The chain of the standard policy, around an API's own authentication middleware.
func ExampleLimiter_CountUnauthorized() {
	type keyID struct{}
	authenticate := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != "Bearer secret" {
				http.Error(w, "The key is wrong.", http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), keyID{}, "key-1")))
		})
	}
	verifiedKeyID := func(r *http.Request) string { return r.Context().Value(keyID{}).(string) }

	l, mux := ratelimit.New(stopped()), ok
	anonymous := l.Bucket("anonymous", ratelimit.PerMinute(120))
	ip := l.Bucket("ip", ratelimit.PerMinute(6000), ratelimit.CountRefused())
	key := l.Bucket("key", ratelimit.PerSecond(50))

	h := l.Middleware(ip.By(l.ClientIP), key.By(verifiedKeyID))(mux)
	h = l.CountUnauthorized(anonymous.By(l.ClientIP))(authenticate(h))

	for range 119 {
		h.ServeHTTP(httptest.NewRecorder(), request("GET /", ""))
	}
	show(h, request("GET /", "")) // the 120th with no API key
	show(h, request("GET /", ""))
	show(h, request("GET /", "", "Authorization: Bearer secret"), "RateLimit-Remaining")
	// Output:
	// 401
	// 429
	// 200 49
}

// A meteredBody charges the bytes that were read from it when it is closed.
type meteredBody struct {
	io.ReadCloser
	bytes  int
	charge func(bytes int) error
}

func (b *meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes += n
	return n, err
}

func (b *meteredBody) Close() error { return errors.Join(b.ReadCloser.Close(), b.charge(b.bytes)) }

// A gateway meters the bytes that it streams, also to a client that hangs up.
func ExampleLimiter_Charge_bytes() {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 6000))
	}))
	defer upstream.Close()
	target, _ := url.Parse(upstream.URL)

	l := ratelimit.New(stopped())
	bytes := l.Bucket("bytes", ratelimit.PerMinute(10_000))
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = func(resp *http.Response) error {
		r := resp.Request
		if resp.StatusCode != http.StatusSwitchingProtocols { // whose body must stay writable
			resp.Body = &meteredBody{ReadCloser: resp.Body, charge: func(n int) error {
				return l.Charge(r.Context(), bytes.For(verifiedKeyID(r)).Cost(n))
			}}
		}
		return nil
	}
	h := l.Middleware(bytes.By(verifiedKeyID))(proxy)

	for range 3 {
		show(h, request("GET /", ""))
	}
	// Output:
	// 200
	// 200
	// 429
}

func ExampleWithTrustedProxies() {
	l := ratelimit.New(ratelimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/24")))

	r := request("GET /", "", "X-Forwarded-For: 198.51.100.9, 203.0.113.7, 10.0.0.2")
	for _, r.RemoteAddr = range []string{"10.0.0.1:4000", "[2001:db8::1]:4000"} {
		fmt.Println(l.ClientIP(r))
	}
	// Output:
	// 203.0.113.7
	// 2001:db8::/64
}

func ExampleWithExemptRoutes() {
	limited := ratelimit.PerIP(ratelimit.PerMinute(100),
		ratelimit.WithExemptRoutes("GET /healthz", "/static/"),
		ratelimit.WithExemptAddresses(netip.MustParsePrefix("198.51.100.0/24")),
	)

	for _, line := range []string{"GET /", "GET /healthz"} {
		show(limited(ok), request(line, ""), "RateLimit-Remaining")
	}
	// Output:
	// 200 99
	// 200
}

func ExampleWithHeaders() {
	h := ratelimit.PerIP(ratelimit.PerMinute(100), ratelimit.WithHeaders(ratelimit.HeadersIETF))(ok)

	show(h, request("GET /", ""), "RateLimit-Policy", "RateLimit")
	// Output: 200 "ip";q=100;w=60 "ip";r=99;t=1
}

func ExampleWithHeaderFunc() {
	own := ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) {
		h.Set("Quota", fmt.Sprintf("%d of %d", d.Remaining, d.Limit().Burst()))
	})

	show(ratelimit.PerIP(ratelimit.PerMinute(100), own)(ok), request("GET /", ""), "Quota")
	// Output: 200 99 of 100
}

func ExampleWithRefusal() {
	page := ratelimit.WithRefusal(func(w http.ResponseWriter, _ *http.Request, _ ratelimit.Decision) {
		fmt.Fprintln(w, "<h1>Too many attempts</h1><p>Please try again later.</p>")
	})

	for _, refusal := range []ratelimit.Option{page, ratelimit.WithRefusal(ratelimit.FlatRefusal)} {
		w := httptest.NewRecorder()
		ratelimit.PerIP(ratelimit.PerMinute(0), refusal)(ok).ServeHTTP(w, request("GET /", ""))
		fmt.Print(w.Body)
	}
	// Output:
	// <h1>Too many attempts</h1><p>Please try again later.</p>
	// {"error":"The ip limit allows no requests.","error_code":"rate_limited","reason":"never_fits"}
}

func ExampleLimiter_Enforce() {
	callers := map[string]ratelimit.Caller{"Bearer secret": {Key: "key-1", App: "shop"}}
	mux := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		caller, _ := ratelimit.CallerFrom(r.Context())
		body, _ := io.ReadAll(r.Body)
		fmt.Println(caller.App, "sends", string(body))
	})

	p := ratelimit.DefaultPolicy(func(r *http.Request) (ratelimit.Caller, error) {
		caller, found := callers[r.Header.Get("Authorization")]
		if !found {
			return ratelimit.Caller{}, ratelimit.ErrUnauthorized
		}
		return caller, nil
	})
	p.Audience = ratelimit.PerMinute(5)
	e := ratelimit.New().Enforce(p)
	h := e.Handler(mux)

	show(h, request("POST /", `{"included_segments":["All"]}`, "Authorization: Bearer secret"), "RateLimit-Remaining")
	// Output:
	// shop sends {"included_segments":["All"]}
	// 200 4
}

func ExampleEnforcer_Take() {
	e := ratelimit.New().Enforce(ratelimit.DefaultPolicy(nil))

	d, err := e.Take(ctx, ratelimit.Call{
		Addr:     netip.MustParseAddr("203.0.113.7"),
		Caller:   ratelimit.Caller{Key: "key-1", App: "shop"},
		Audience: ratelimit.Audience{Segments: []string{"All"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Allowed, d.Bucket, d.Remaining)
	// Output: true audience 9
}

// A gateway to a language model draws an estimate, settles it afterwards, and sends a header for each limit.
func ExampleLimiter_Decide() {
	perBucket := ratelimit.WithHeaderFunc(func(h http.Header, d ratelimit.Decision) {
		for _, q := range d.Quotas() {
			h.Set("X-RateLimit-Remaining-"+q.Bucket, strconv.Itoa(q.Remaining))
		}
	})
	l := ratelimit.New(perBucket, stopped())
	requests := l.Bucket("requests", ratelimit.PerMinute(60))
	tokens := l.Bucket("tokens", ratelimit.PerMinute(10_000))
	estimate, generate := 4000, func(http.ResponseWriter) int { return 1500 }

	h := l.Middleware(requests.By(l.ClientIP))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		draw := tokens.For(l.ClientIP(r))
		d := l.Decide(w, r, draw.Cost(estimate))
		if !d.Allowed {
			return // the request has been answered
		}
		if used := generate(w); used < estimate {
			_ = l.Refund(r.Context(), d, draw.Cost(estimate-used))
		} else {
			_ = l.Charge(r.Context(), draw.Cost(used-estimate))
		}
	}))

	for range 2 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining-Requests"), w.Header().Get("X-RateLimit-Remaining-Tokens"))
	}
	// Output:
	// 59 6000
	// 58 4500
}
