package ratelimit_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
)

// authenticate takes the header "Key: id" or "Key: id@app" at its word.
func authenticate(r *http.Request) (ratelimit.Caller, error) {
	switch key, app, _ := strings.Cut(r.Header.Get("Key"), "@"); key {
	case "":
		return ratelimit.Caller{}, fmt.Errorf("secret: %w", ratelimit.ErrUnauthorized)
	case "locked":
		return ratelimit.Caller{Key: key}, ratelimit.ErrForbidden
	case "database-down":
		return ratelimit.Caller{Key: key}, errors.New("secret")
	case "nobody":
		return ratelimit.Caller{}, nil
	default:
		return ratelimit.Caller{Key: key, App: app}, nil
	}
}

// An api is the standard policy in front of a handler that echoes the body.
type api struct {
	*rig
	*ratelimit.Enforcer
	http.Handler
}

const clientAddr = "192.0.2.1" // of every httptest request

func newAPI(t *testing.T, changes ...func(*ratelimit.Policy)) api {
	t.Helper()
	p := ratelimit.DefaultPolicy(authenticate)
	for _, change := range changes {
		change(&p)
	}
	g := newRig(t)
	e := g.Enforce(p)
	return api{g, e, e.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
			w.WriteHeader(status)
		}
		caller, _ := ratelimit.CallerFrom(r.Context())
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s sent %s", caller.Key, body)
	}))}
}

func (a api) post(key, body string, headers ...string) answer {
	return serve(a, request("POST /", body, append(headers, "Key: "+key)...))
}

func TestTheFirstSendOfANewKey(t *testing.T) {
	a := newAPI(t).post("k", `{"contents":{"en":"hi"}}`)
	assert.Equal(t, `k sent {"contents":{"en":"hi"}}`, a.body)
	assert.Equal(t, map[string]string{
		"RateLimit-Limit": "100", "RateLimit-Remaining": "99", "RateLimit-Reset": "1",
		"RateLimit-Policy":  `6000;w=60;burst=6000;name="ip", 50;w=1;burst=100;name="send"`,
		"X-RateLimit-Limit": "100", "X-RateLimit-Remaining": "99", "X-RateLimit-Reset": "1792310401",
	}, a.limits())
}

func TestTheDefaultLimits(t *testing.T) {
	p := ratelimit.DefaultPolicy(authenticate)
	assert.Equal(t, "6000/min 50/s burst 100 30/min burst 10 20/s burst 40 10/min 120/min",
		fmt.Sprint(p.IP, p.Send, p.Broadcast, p.Read, p.Audience, p.Anonymous))
}

func TestNoMethodEscapesTheCount(t *testing.T) {
	for methods, want := range map[string]string{"GET HEAD OPTIONS TRACE": "ip read", "POST PUT PATCH DELETE get QUERY": "ip broadcast audience"} {
		for method := range strings.FieldsSeq(methods) {
			assert.Equal(t, want, serve(newAPI(t), request(method+" /x", `{"tag":"a"}`, "Key: k")).buckets(), method)
		}
	}
}

func TestTheBodySaysWhetherASendIsABroadcast(t *testing.T) {
	for want, bodies := range map[string][]string{
		"ip send": {
			``, `[]`, `{"data":{"tag":"a"}}`,
			`{"included_segments":[],"tag":""}`, `{"included_segments":null,"tag":null}`, `{"included_segments":[" "]}`,
		},
		"ip broadcast audience": {
			`{"included_segments":["All"]}`, `{"INCLUDED_SEGMENTS": ["All"]}`, `{"t\u0061g":"a"}`, `{"tag":{"a":1}} and more`,
			`{"tag":"a","tag":null}`, "\ufeff" + `{"tag":"a"}`, `{"included_segments":["a","b"],"tag":"c"}`,
		},
	} {
		for _, body := range bodies {
			a := newAPI(t).post("k", body, "Content-Type: text/plain")
			assert.Equal(t, want, a.buckets(), body)
			assert.Equal(t, "k sent "+body, a.body)
		}
	}
}

func oneSendPerAudience(p *ratelimit.Policy) { p.Audience = ratelimit.PerMinute(1) }

func TestWhichSendsShareAnAudience(t *testing.T) {
	for _, c := range []struct {
		key1, body1, key2, body2 string
		shared                   bool
	}{
		{"k1@app", `{"included_segments":["All"]}`, "k2@app", `{"included_segments":["b"," aLL "]}`, true},
		{"k1@app", `{"tag":{"a":"x","b":"y"}}`, "k2@app", `{"tag":{ "b":"y", "a":"x" }}`, true},
		{"k1@app", `{"tag":{"key":"plan","value":"pro","request_id":1}}`, "k2@app", `{"tag":{"name":"plan","value":"pro","request_id":2}}`, true},
		{"k1@app", `{"tag":{"name":"plan","key":"x"}}`, "k2@app", `{"tag":{"name":"plan","key":"y"}}`, true},
		{"k1@app", `{"tag":{"a":1}}`, "k2@app", `{"tag":{"b":2}}`, true},
		{"k1@app", `{"tag":{"key":"plan","value":"pro"}}`, "k2@app", `{"tag":{"key":"plan","value":"free"}}`, false},
		{"k1", `{"tag":"a"}`, "k1", `{"tag":"A"}`, true},
		{"k1@app", `{"tag":"a"}`, "k1@app", `{"included_segments":["a"]}`, false},
		{"k1@app", `{"tag":"a"}`, "k2@other", `{"tag":"a"}`, false},
		{"k1", `{"tag":"a"}`, "k2", `{"tag":"a"}`, false},
		{"app", `{"tag":"a"}`, "k2@app", `{"tag":"a"}`, false},
	} {
		a := newAPI(t, oneSendPerAudience)
		require.Equal(t, http.StatusOK, a.post(c.key1, c.body1).status)
		assert.Equal(t, c.shared, a.post(c.key2, c.body2).status == http.StatusTooManyRequests, c)
	}
}

func TestASendThatAnAudienceRefusesStillDrawsFromTheAddressAndTheKey(t *testing.T) {
	a := newAPI(t, oneSendPerAudience)
	require.Equal(t, http.StatusOK, a.post("k", `{"included_segments":["b","B"]}`).status)
	refused := a.post("k", `{"included_segments":["a","b","c"]}`)
	assert.Equal(t, "ip broadcast audience", refused.buckets())
	refused.shows(t, "1", "0", "60")
	assert.Equal(t, []int{5998, 8}, []int{a.left(a.IP.For(clientAddr)), a.left(a.Broadcast.For("k"))})
	assert.Equal(t, http.StatusOK, a.post("k", `{"included_segments":["c","a"]}`).status, "all or none")
}

func TestTheEleventhSendToOneSegmentIsToldTheAudiencesWait(t *testing.T) {
	a := newAPI(t)
	send := func() answer { return a.post("k", `{"included_segments":["All"]}`) }
	statuses(10, send)
	assert.Equal(t, "6", send().header.Get("Retry-After"))
	a.clock.Add(6 * time.Second)
	assert.Equal(t, http.StatusOK, send().status)
}

func TestTheWaitOfASendCoversTheAddressToo(t *testing.T) {
	a := newAPI(t, func(p *ratelimit.Policy) { p.IP, p.Send = ratelimit.PerMinute(2), ratelimit.PerSecond(1) })
	a.post("k", "")
	assert.Equal(t, "30", a.post("k", "").header.Get("Retry-After"))
	assert.Equal(t, "ip", a.post("k", "").buckets())
}

func TestABadKeyDrawsFromAnonymousAloneAndLocksNobodyOut(t *testing.T) {
	a := newAPI(t)
	for i := range 60 {
		missing, locked := a.post("", ""), a.post("locked", "")
		assert.Equal(t, []int{401, 403}, []int{missing.status, locked.status})
		assert.Equal(t, "Bearer", missing.header.Get("WWW-Authenticate"))
		assert.NotContains(t, missing.body+locked.body, "secret")
		assert.Equal(t, "anonymous", locked.buckets())
		locked.shows(t, "120", strconv.Itoa(118-2*i), strconv.Itoa(i+1))
	}
	assert.Equal(t, http.StatusTooManyRequests, a.post("", "").status)
	assert.Equal(t, http.StatusTooManyRequests, a.post("locked", "").status)
	assert.Equal(t, http.StatusOK, a.post("k", "").status)
	assert.Equal(t, 5999, a.left(a.IP.For(clientAddr)))
}

func TestAHandlersOwn403DrawsFromAnonymousToo(t *testing.T) {
	a := newAPI(t, func(p *ratelimit.Policy) { p.Anonymous = ratelimit.PerMinute(1) })
	for _, status := range []int{403, 429} {
		got := serve(a, request("GET /403", "", "Key: k"))
		assert.Equal(t, status, got.status)
		assert.Equal(t, "ip read anonymous", got.buckets())
	}
}

func TestWhenAuthenticationFailsNothingIsDrawn(t *testing.T) {
	a := newAPI(t)
	for key, status := range map[string]int{"database-down": 503, "nobody": 500} {
		got := a.post(key, "")
		assert.Equal(t, status, got.status)
		assert.Empty(t, got.limits())
		assert.NotContains(t, got.body+a.log.String(), "secret")
	}
	assert.Zero(t, a.IP.Len()+a.Anonymous.Len())
}

func TestTheOperatorIsToldWhenAuthenticationFails(t *testing.T) {
	var events []ratelimit.Event
	g := newRig(t, ratelimit.WithObserver(func(e ratelimit.Event) {
		if e.Kind == ratelimit.EventAuthFailed {
			events = append(events, e)
		}
	}))
	h := g.Enforce(ratelimit.DefaultPolicy(authenticate)).Handler(ok)
	for _, key := range []string{"", "locked", "k", "database-down", "database-down", "nobody"} {
		serve(h, request("GET /", "", "Key: "+key))
	}
	require.Len(t, events, 3)
	require.EqualError(t, events[0].Err, "secret")
	assert.Equal(t, 1, g.log.lines())
	assert.Contains(t, g.log.String(), "Authenticate is failing")
	assert.NotContains(t, g.log.String()+events[0].String(), "secret")
}

func TestAJSONBodyReachesTheHandlerAsJSON(t *testing.T) {
	var seen []string
	h := newAPI(t).Enforcer.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { seen = r.Header["Content-Type"] }))
	for _, given := range [][]string{nil, {"text/xml"}, {"application/json; charset=utf-16"}, {"application/json", "text/xml"}} {
		r := request("POST /", `{"a":"&tag=x&"}`, "Key: k")
		r.Header["Content-Type"] = given
		serve(h, r)
		assert.Equal(t, []string{"application/json"}, seen)
		assert.Equal(t, given, r.Header["Content-Type"], "the request further out is unchanged")
	}
}

func TestAFormThatAuthenticationHasReadIsNotJSON(t *testing.T) {
	a := newAPI(t, func(p *ratelimit.Policy) {
		p.Authenticate = func(r *http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{Key: r.FormValue("key")}, nil }
	})
	assert.Equal(t, http.StatusBadRequest, a.post("", "key=k&tag=a", "Content-Type: application/x-www-form-urlencoded").status)
}

func TestAnAudienceCanBeNamedAndReset(t *testing.T) {
	a := newAPI(t, oneSendPerAudience)
	const body = `{"included_segments":["All"],"tag":{"value":"Pro","name":"plan","id":1}}`
	assert.Equal(t, []int{200, 429}, statuses(2, func() answer { return a.post("k@shop", body) }))
	audience := ratelimit.Audience{Segments: []string{" all"}, Tags: []string{`{"key":"plan","value":"pro"}`}}
	require.NoError(t, a.Reset(t.Context(), a.ForAudience(ratelimit.Caller{App: "shop"}, audience)...))
	assert.Equal(t, http.StatusOK, a.post("k@shop", body).status)
}

func segments(n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.Quote(strconv.Itoa(i))
	}
	return `{"included_segments":[` + strings.Join(names, ",") + `]}`
}

func TestABodyThatCannotBeClassifiedIsCountedAndRefused(t *testing.T) {
	chunked := func(body io.Reader) *http.Request {
		r := request("POST /", "", "Key: k")
		r.Body, r.ContentLength = io.NopCloser(body), -1
		return r
	}
	mib := strings.Repeat(" ", 1<<20)
	for _, c := range []struct {
		r              *http.Request
		status         int
		buckets, cause string
	}{
		{request("POST /", mib, "Key: k"), 200, "ip send", "sent"},
		{request("POST /", mib+" ", "Key: k"), 413, "ip send", "larger than 1048576 bytes"},
		{chunked(strings.NewReader(mib + " ")), 413, "ip send", "larger than 1048576 bytes"},
		{chunked(io.MultiReader(strings.NewReader(`{"tag":"a"}`), iotest.ErrReader(io.ErrUnexpectedEOF))), 400, "ip send", "broken off"},
		{request("POST /", "{}", "Key: k", "Content-Encoding: Identity"), 200, "ip send", "sent"},
		{request("POST /", "{}", "Key: k", "Content-Encoding: identity", "Content-Encoding: gzip"), 415, "ip send", "compressed"},
		{request("POST /", "<send><tag>a</tag></send>", "Key: k"), 400, "ip send", "not JSON"},
		{request("POST /", "1=1&tag=a", "Key: k"), 400, "ip send", "not JSON"},
		{request("POST /", `{"tag":"a"`, "Key: k"), 400, "ip send", "not JSON"},
		{request("POST /", segments(100), "Key: k"), 200, "ip broadcast audience", "sent"},
		{request("POST /", segments(101), "Key: k"), 422, "ip broadcast", "at most 100 segments"},
	} {
		a := serve(newAPI(t), c.r)
		assert.Equal(t, c.status, a.status, c.cause)
		assert.Equal(t, c.buckets, a.buckets(), c.cause)
		assert.Contains(t, a.body, c.cause)
	}
}

func TestStalledUploadsFromAnEmptyAddressAreAllAnsweredAndNoneIsBuffered(t *testing.T) {
	a := newAPI(t, func(p *ratelimit.Policy) { p.IP = ratelimit.PerDay(0) })
	srv := listening(t, a)
	start := "Key: k\r\nContent-Length: 200001\r\n\r\n" + strings.Repeat(" ", 200_000)
	before := heap()
	var responses []func() *http.Response
	for range 100 {
		responses = append(responses, withheld(t, srv, start))
	}
	for _, response := range responses {
		assert.Equal(t, http.StatusTooManyRequests, response().StatusCode)
	}
	assert.Less(t, heap()-before, int64(5<<20))
	assert.Zero(t, a.Send.Len())
}

func TestAUsersOwnClassifier(t *testing.T) {
	a := newAPI(t, oneSendPerAudience, func(p *ratelimit.Policy) {
		p.Classify = func(_ *http.Request, body []byte) (ratelimit.Audience, error) {
			if len(body) == 0 {
				return ratelimit.Audience{}, &ratelimit.RequestError{Status: 400, Message: "Name a topic."}
			}
			return ratelimit.Audience{Tags: strings.Split(string(body), ",")}, nil
		}
	})
	assert.Equal(t, http.StatusOK, a.post("k", "news,NEWS").status)
	assert.Equal(t, http.StatusTooManyRequests, a.post("k", " News").status)
	assert.JSONEq(t, `{"message":"Name a topic."}`, a.post("k", "").body)
	assert.Equal(t, 99, a.left(a.Send.For("k")))
}

func TestADirectCallSharesTheCountsOfHTTP(t *testing.T) {
	a := newAPI(t, oneSendPerAudience)
	call := func(c ratelimit.Call) ratelimit.Decision {
		c.Addr = netip.MustParseAddr("::ffff:" + clientAddr)
		d, err := a.Take(t.Context(), c)
		require.NoError(t, err)
		return d
	}
	k := ratelimit.Caller{Key: "k", App: "app"}
	a.post("other@app", `{"included_segments":["All"]}`)
	assert.Equal(t, "send", call(ratelimit.Call{Caller: k}).Bucket)
	assert.Equal(t, "read", call(ratelimit.Call{Caller: k, Read: true}).Bucket)
	assert.Equal(t, "anonymous", call(ratelimit.Call{}).Bucket)
	assert.Equal(t, time.Minute, call(ratelimit.Call{Caller: k, Audience: ratelimit.Audience{Segments: []string{"all"}}}).RetryAfter)
	assert.Equal(t, 5996, a.left(a.IP.For(clientAddr)))

	_, err := a.Take(t.Context(), ratelimit.Call{Caller: k, Audience: ratelimit.Audience{Tags: strings.Split(segments(101), ",")}})
	require.ErrorContains(t, err, "at most 100")
}

func TestAnExemptRouteStillNeedsAKey(t *testing.T) {
	h := ratelimit.New(ratelimit.WithExemptRoutes("/")).Enforce(ratelimit.DefaultPolicy(authenticate)).Handler(ok)
	assert.Equal(t, http.StatusUnauthorized, get(h).status)
	assert.Empty(t, serve(h, request("POST /", "", "Key: k")).limits())
}
