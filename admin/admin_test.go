package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/fakestore"
)

// A server has a bucket whose keys are listed, and one whose keys are secrets.
type server struct {
	*ratelimit.Limiter
	t            *testing.T
	month, token *ratelimit.Bucket
	page         http.Handler
	log          strings.Builder
}

// A fleet is servers on one store, in fake time.
type fleet struct {
	*testing.T
	store  fakestore.Store
	down   atomic.Bool
	stored strings.Builder // all that was ever written
}

func inFleet(t *testing.T, test func(f *fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t}
		test(f)
		f.down.Store(false)
		time.Sleep(time.Minute) // for what is still on its way
	})
}

func (f *fleet) server() *server {
	return newServer(f.T, ratelimit.WithStore(fakestore.Func(func(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
		if f.down.Load() {
			return errors.New("connection refused")
		}
		return f.store.Update(ctx, keys, func(now time.Time, values [][]byte) []ratelimit.Write {
			writes := change(now, values)
			for _, w := range writes {
				f.stored.Write(w.Value)
			}
			return writes
		})
	})))
}

func newServer(t *testing.T, opts ...ratelimit.Option) *server {
	t.Helper()
	s := &server{t: t}
	s.Limiter = ratelimit.New(append(opts, ratelimit.WithLogger(slog.New(slog.NewTextHandler(&s.log, nil))))...)
	s.month = s.Bucket("month", ratelimit.PerMonth(10))
	s.page = admin.Handler(s.Limiter, func(r *http.Request) bool { return r.Header.Get("Staff") != "no" }, s.month)
	s.token = s.Bucket("token", ratelimit.PerDay(1), ratelimit.Lockout(time.Hour, time.Hour))
	return s
}

func (s *server) passing(n int, draw ratelimit.Draw) (passed int) {
	for range n {
		d, err := s.Take(s.t.Context(), draw)
		require.NoError(s.t, err)
		if d.Allowed {
			passed++
		}
	}
	return passed
}

// call makes a request with the given headers, as names and values in turn. A body is a form.
func (s *server) call(method, query, body string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/"+query, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	s.page.ServeHTTP(w, r)
	return w
}

type refused struct {
	Key     []string
	Refused int
}

type report struct {
	Store   struct{ State, Error string }
	Servers int
	Buckets []struct {
		Admitted, Refused int
		Minutes           []struct{ Admitted, Refused int }
		MostRefused       []refused `json:"most_refused"`
		Overrides         []ratelimit.StoredOverride
	}
	Key struct {
		Quota        ratelimit.Quota
		LimitFrom    string `json:"limit_from"`
		LockedOut    bool   `json:"locked_out"`
		LimitAssumed bool   `json:"limit_assumed"`
	}
}

func (s *server) decode(w *httptest.ResponseRecorder) (r report) {
	s.t.Helper()
	require.Equal(s.t, http.StatusOK, w.Code, w.Body)
	require.NoError(s.t, json.Unmarshal(w.Body.Bytes(), &r))
	return r
}

func (s *server) report(query string) report {
	s.t.Helper()
	return s.decode(s.call("GET", query, "", "Accept", "application/json"))
}

// find returns what the pattern's group matches in a page, as a browser reads it.
func (s *server) find(w *httptest.ResponseRecorder, pattern string) string {
	s.t.Helper()
	require.True(s.t, strings.HasSuffix(strings.TrimSpace(w.Body.String()), "</html>"), "the page is cut short: %s", w.Body)
	m := regexp.MustCompile(pattern).FindStringSubmatch(w.Body.String())
	require.NotNil(s.t, m, "%s is not in %s", pattern, w.Body)
	return html.UnescapeString(m[1])
}

// submit sends the first form of a page that names a key, with further fields.
func (s *server) submit(page *httptest.ResponseRecorder, fields string) *httptest.ResponseRecorder {
	s.t.Helper()
	link := url.Values{"link": {s.find(page, `name="link" value="(.*?)"`)}}
	return s.call("POST", s.find(page, `method="post" action="(.*?)"`), link.Encode()+"&"+fields)
}

func TestThePageAddsUpTheFleetByMinuteAndForgetsAfterFifteen(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b, reader := f.server(), f.server(), f.server()
		a.passing(17, a.month.For("spread"))
		b.passing(7, b.month.For("spread"))
		a.passing(20, a.month.For("local", "part"))
		time.Sleep(3 * time.Minute)
		b.passing(1, b.month.For("spread"))
		time.Sleep(3 * time.Second)

		for _, s := range []*server{a, reader} {
			month := s.report("").Buckets[0]
			assert.Equal(f, []int{20, 25}, []int{month.Admitted, month.Refused})
			assert.Equal(f, []refused{{[]string{"spread"}, 15}, {[]string{"local", "part"}, 10}}, month.MostRefused)
			require.Len(f, month.Minutes, 15)
			assert.Equal(f, []int{24, 0, 1}, []int{month.Minutes[11].Refused, month.Minutes[13].Refused, month.Minutes[14].Refused})
		}
		assert.Equal(f, 3, reader.report("").Servers)

		time.Sleep(12 * time.Minute)
		assert.Equal(f, []refused{{[]string{"spread"}, 1}}, a.report("").Buckets[0].MostRefused)
		time.Sleep(time.Hour)
		assert.Zero(f, b.report("").Buckets[0].Refused)
		assert.Equal(f, 1, b.report("").Servers)
	})
}

func TestTwoClicksRaiseAPlanForADayAndKeepItsWindows(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.server(), f.server()
		plan := ratelimit.PerMonth(100).From(time.Now().Add(-72 * time.Hour))
		assert.Equal(f, 100, a.passing(103, a.month.For("acme").Under(plan)))
		time.Sleep(3 * time.Second)

		key := b.call("GET", b.find(b.call("GET", "", ""), `<td><a href="(.*?)"`), "")
		assert.Equal(f, "100", b.find(key, `Used</dt><dd>(.*?)<`))
		limit := b.find(key, `name="limit" value="(.*?)"`)
		assert.Equal(f, "200/month from 1999-12-29T00:00:00Z", limit)
		set := b.submit(key, "action=override&limit="+limit+"&for="+b.find(key, `value="(\w+)" selected>24 hours`))
		require.Equal(f, http.StatusSeeOther, set.Code)
		assert.Contains(f, b.find(b.call("GET", set.Header().Get("Location"), ""), `role="status">(.*?)<`), "The override is set")

		time.Sleep(5 * time.Second)
		assert.Equal(f, 60, a.passing(60, a.month.For("acme").Under(plan)))
		time.Sleep(24 * time.Hour)
		assert.Zero(f, a.passing(1, a.month.For("acme").Under(plan)))
		assert.Regexp(f, `action=override bucket=month key_sha256=822b33ad from=192.0.2.1 limit="200/month .*" for=24h`, b.log.String())
		assert.NotContains(f, b.log.String(), "acme")
	})
}

func TestAnOverrideThatIsReplacedOrRemovedCanBeRestoredFromTheLog(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.server(), f.server()
		require.NoError(f, a.month.Override(f.Context(), "acme", ratelimit.PerMonth(500), time.Time{}))

		b.call("POST", "", "action=override&bucket=month&key=acme&limit=900/month&for=24h")
		assert.Contains(f, b.log.String(), "old_limit=500/month old_until=good limit=900/month")
		a.call("POST", "", "action=remove&bucket=month&key=acme")
		assert.Contains(f, a.log.String(), "old_limit=900/month old_until=2000-01-02T00:00:00Z")
	})
}

func TestNoLimitIsOfferedForAKeyWhosePlanIsUnknown(t *testing.T) {
	inFleet(t, func(f *fleet) {
		s := f.server()
		s.passing(50, s.month.For("large").Under(ratelimit.PerMonth(1000)))
		s.passing(11, s.month.For("plain"))
		assert.Empty(f, s.find(s.call("GET", "?bucket=month&key=large", ""), `name="limit" value="(.*?)"`), "twice the bucket's would lower it")
		assert.True(f, s.report("?bucket=month&key=large").Key.LimitAssumed)
		assert.Equal(f, "20/month", s.find(s.call("GET", "?bucket=month&key=plain", ""), `name="limit" value="(.*?)"`))
		assert.False(f, s.report("?bucket=month&key=plain").Key.LimitAssumed)
	})
}

func TestAPlanIsForgottenOnceTheKeyIsRefusedUnderTheBucketsLimit(t *testing.T) {
	inFleet(t, func(f *fleet) {
		a, b := f.server(), f.server()
		a.passing(31, a.month.For("acme").Under(ratelimit.PerMonth(30)))
		time.Sleep(time.Minute)
		a.passing(1, a.month.For("acme").Under(ratelimit.PerMonth(10)))
		time.Sleep(3 * time.Second)
		key := b.report("?bucket=month&key=acme").Key
		assert.Equal(f, "bucket", key.LimitFrom)
		assert.Equal(f, ratelimit.PerMonth(10), key.Quota.Limit)
	})
}

func TestADayIsNotPresetInPlaceOfALongerOverride(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const key, preset = "?bucket=month&key=k", `(?s)name="for".*?value="(\w*)" selected`
		s := newServer(t)
		for lasts, want := range map[string]string{"good": "", "168h": "", "24h": "24h"} {
			s.call("POST", key, "action=override&limit=50/month&for="+lasts)
			assert.Equal(t, want, s.find(s.call("GET", key, ""), preset), lasts)
		}
		assert.Equal(t, "1h", s.find(s.call("POST", key, "action=override&limit=99/M&for=1h"), preset), "a failed change keeps what was chosen")
	})
}

func TestTheJSONLooksUpResetsAndOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		post := func(body string) report {
			return s.decode(s.call("POST", "", body, "Accept", "application/json", "Content-Type", "application/json; charset=utf-8"))
		}
		s.passing(3, s.token.For("t", "u"))
		assert.True(t, s.report("?bucket=token&key=t&key=u").Key.LockedOut)
		assert.True(t, s.report("?bucket=token&find=+t+&find=u%0A").Key.LockedOut, "what is typed is trimmed")
		assert.False(t, post(`{"action": "reset", "bucket": "token", "key": ["t", "u"]}`).Key.LockedOut)

		r := post(`{"action": "Override", "bucket": "month", "key": "acme", "limit": "50 / Month", "for": "good"}`)
		assert.Equal(t, []ratelimit.StoredOverride{{Key: "acme", Limit: ratelimit.PerMonth(50)}}, r.Buckets[0].Overrides)
		assert.Equal(t, []string{"none", "stored"}, []string{r.Store.State, r.Key.LimitFrom})
		assert.Equal(t, 50, r.Key.Quota.Remaining)
		assert.Equal(t, 10, post(`{"action": "remove", "bucket": "month", "key": "acme"}`).Key.Quota.Remaining)
	})
}

func TestARequestThatMayNotChangeAnythingDoesNot(t *testing.T) {
	const reset, override = "?bucket=month&key=k&action=reset", "?bucket=month&key=k&action=override"
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		s.passing(10, s.month.For("k"))
		for _, c := range []struct {
			status              int
			method, query, body string
			headers             []string
		}{
			{200, "GET", reset, "", nil},
			{405, "PUT", reset, "", nil},
			{403, "GET", "", "", []string{"Staff", "no"}},
			{403, "HEAD", "", "", []string{"Staff", "no"}},
			{403, "POST", reset, "", []string{"Staff", "no"}},
			{403, "POST", reset, "", []string{"Sec-Fetch-Site", "same-site"}},
			{403, "POST", reset, "", []string{"Origin", "https://other.example"}},
			{404, "POST", "?bucket=none&key=k&action=reset", "", nil},
			{400, "POST", "?bucket=month&action=reset", "", nil},
			{400, "POST", "?bucket=month&key=k", "", nil},
			{200, "POST", "", "action=lookup&bucket=month&key=k", nil},
			{400, "POST", reset, "link=%25zz", nil},
			{400, "POST", reset, strings.Repeat("x", 1<<20), nil},
			{400, "POST", reset, `{"key": 7}`, []string{"Content-Type", "application/json"}},
			{400, "POST", reset, `{"key": []}`, []string{"Content-Type", "application/json"}},
			{400, "POST", override, "limit=99/month", nil},
			{400, "POST", override, "limit=99/month&for=-1h", nil},
			{422, "POST", override, "limit=99/M&for=1h", nil},
			{422, "POST", override, "limit=99+at+once&for=1h", nil},
		} {
			for _, accept := range []string{"text/html", "application/json"} {
				assert.Equal(t, c.status, s.call(c.method, c.query, c.body, append(c.headers, "Accept", accept)...).Code, c.query)
			}
		}
		assert.Equal(t, "99/M", s.find(s.call("POST", override, "limit=99/M&for=1h"), `name="limit" value="(.*?)"`), "what was typed is kept")
		assert.Zero(t, s.passing(1, s.month.For("k")))

		s.page = admin.Handler(s.Limiter, nil)
		assert.Equal(t, http.StatusForbidden, s.call("GET", "", "").Code)
	})
}

func TestOnlyTheKeysOfListedBucketsAreKept(t *testing.T) {
	inFleet(t, func(f *fleet) {
		s := f.server()
		s.passing(5, s.token.For("secret"))
		s.passing(11, s.month.For("public"))
		require.NoError(f, s.token.SetOverrides(map[string]ratelimit.Limit{"secret too": ratelimit.Unlimited}))
		time.Sleep(time.Minute)
		assert.Equal(f, 4, s.report("").Buckets[1].Refused)
		for _, text := range []string{f.stored.String(), s.call("GET", "", "").Body.String(), s.call("GET", "", "", "Accept", "application/json").Body.String()} {
			assert.Contains(f, text, "public")
			assert.NotContains(f, text, "secret")
		}
	})
}

func TestThePagePutsNoUnlistedKeyInAURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const key = "secret&\xff\r.x"
		s := newServer(t)
		check := func(page *httptest.ResponseRecorder, want string) *httptest.ResponseRecorder {
			t.Helper()
			assert.Contains(t, page.Body.String(), want)
			assert.Empty(t, page.Header().Get("Location"))
			assert.NotRegexp(t, `(href|action)="[^"]*secret`, page.Body.String())
			for _, form := range regexp.MustCompile(`<form.*?>`).FindAllString(page.Body.String(), -1) {
				assert.Contains(t, form, `method="post" action="?"`)
			}
			return page
		}
		s.passing(3, s.token.For(key))

		page := check(s.call("POST", "", "action=lookup&bucket=token&find="+url.QueryEscape(key)), "This key is locked out")
		page = check(s.submit(page, "action=reset"), "The key has all of its tokens back")
		page = check(s.submit(page, "action=override&limit=5/M&for=1h"), "Nothing was changed")
		check(s.submit(page, "action=override&limit=5/day&for=1h"), "The override is set")
		assert.Equal(t, 5, s.passing(6, s.token.For(key)))

		overview := check(s.call("GET", "", ""), "secret") // in the list of overrides
		page = check(s.submit(overview, "action=lookup"), "by an override that holds")
		check(s.submit(page, "action=remove"), "The override is removed")
		assert.Equal(t, ratelimit.PerDay(1), s.token.Limit(key))
	})
}

func TestKeysStayText(t *testing.T) {
	for _, key := range []string{`"><script>alert(1)</script>`, "a&key=b#c", "\xff\x00\r\n", "\u202eevil", "", " x "} {
		inFleet(t, func(f *fleet) {
			a, b := f.server(), f.server()
			a.passing(11, a.month.For(key))
			time.Sleep(3 * time.Second)
			page := b.call("GET", b.find(b.call("GET", "", ""), `<td><a href="(.*?)"`), "")
			assert.NotContains(f, page.Body.String(), "<script")
			if key != "a&key=b#c" {
				assert.Equal(f, strconv.Quote(key), b.find(page, `id="key-name"><code><bdi>(.*?)</bdi>`))
			}
			b.submit(page, "action=reset")
			assert.Equal(f, 10, a.passing(11, a.month.For(key)))
		})
	}
}

func TestAFloodOfKeysDoesNotHideTheOneThatIsRefusedMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		require.NoError(t, s.month.SetLimit(ratelimit.PerMonth(0)))
		for i := range 20_000 {
			if s.month.Allow(fmt.Sprint(i)); i%100 == 0 {
				s.month.Allow("steady")
			}
		}
		most := s.report("").Buckets[0].MostRefused
		require.Len(t, most, 10)
		assert.Equal(t, refused{[]string{"steady"}, 200}, most[0])
	})
}

func TestThePageSaysWhenTheStoreIsDown(t *testing.T) {
	inFleet(t, func(f *fleet) {
		s, other := f.server(), f.server()
		s.passing(12, s.month.For("k"))
		f.down.Store(true)
		assert.Equal(f, "connection refused", s.find(s.call("GET", "", ""), `(?s)The store is down.*?<code>(.*?)</code>`))
		s.find(s.call("GET", "?bucket=month&key=k", ""), `(?s)id="key"(.*?)this server's own count`)
		r := s.report("?bucket=month&key=k")
		assert.Equal(f, []int{2, 10}, []int{r.Buckets[0].Refused, r.Key.Quota.Used})
		assert.Equal(f, http.StatusServiceUnavailable, s.call("POST", "?bucket=month&key=k", "action=override&limit=unlimited&for=1h").Code)

		time.Sleep(time.Minute)
		f.down.Store(false)
		s.passing(1, s.month.For("k"))
		time.Sleep(3 * time.Second)
		assert.Equal(f, "up", s.report("").Store.State)
		assert.Equal(f, 3, other.report("").Buckets[0].Refused)
	})
}

func TestABucketOfAnotherLimiterPanics(t *testing.T) {
	assert.PanicsWithValue(t, "admin: a bucket is nil or another limiter's: list buckets of the limiter that you pass", func() {
		admin.Handler(ratelimit.New(), nil, newServer(t).month)
	})
}
