package compat

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
)

// An adminServer is one server of a fleet, with its admin page at url.
type adminServer struct {
	*ratelimit.Limiter
	month *ratelimit.Bucket
	url   string
}

func serveAdmin(t *testing.T, l *ratelimit.Limiter) (url string) {
	t.Helper()
	mux := http.NewServeMux()
	mux.Handle("/admin/limits/", http.StripPrefix("/admin/limits", admin.Handler(l, func(*http.Request) bool { return true }, l.Buckets()...)))
	return serve(t, mux).URL + "/admin/limits/"
}

func newAdminServer(t *testing.T, store *servertest.Server) adminServer {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: store.Addr})
	t.Cleanup(func() { _ = client.Close() })
	l := ratelimit.New(ratelimit.WithLogger(slog.New(slog.DiscardHandler)), ratelimit.WithStore(redisstore.New(client, redisstore.WithTimeout(patience/6))))
	month := l.Bucket("month", ratelimit.PerMonth(10).From(time.Now().Truncate(24*time.Hour).Add(-72*time.Hour))) // no window ends during the test
	return adminServer{l, month, serveAdmin(t, l)}
}

// passing makes n calls for a key, and returns how many are admitted.
func (s adminServer) passing(n int, key ...string) (passed int) {
	for range n {
		if s.month.Allow(key...) {
			passed++
		}
	}
	return passed
}

func (s adminServer) awaitCount(t *testing.T, key string, count int) {
	t.Helper()
	servertest.Await(t, "the other server to apply the limit", func() bool {
		_, err := s.Peek(t.Context(), s.month.For(key))
		return err == nil && s.month.Limit(key).Count() == count
	})
}

func TestTheAdminPageInABrowser(t *testing.T) {
	const markup = `<img src=/x onerror=alert(1)></a><b>&amp;'`
	long := strings.Repeat("W", 250)
	b, store := openTab(t), servertest.Start(t, servertest.Redis, nil)
	here, there := newAdminServer(t, store), newAdminServer(t, store)

	// Each server refuses another key more than acme, which leads only in their sum.
	here.passing(10+6, "acme")
	there.passing(6, "acme")
	here.passing(10+8, "globex")
	there.passing(10+7, "initech")
	there.passing(10+2, markup)
	there.passing(10+1, long)
	servertest.Await(t, "the other server's counts", func() bool {
		return strings.Contains(get(t, http.DefaultClient, here.url, http.Header{"Accept": {"application/json"}}).body, `"admitted":50,"refused":30`)
	})
	b.resize(1200)

	b.run("by mouse", func(t *testing.T) {
		b.visit(here.url)
		assert.Contains(t, b.text("header"), "2 servers")
		assert.Contains(t, b.text("table"), "acme 12 globex 8 initech 7")
		assert.Positive(t, b.number(`Math.max(...[...document.querySelectorAll("rect.refused")].map(e => e.getBoundingClientRect().height))`))
		b.click("acme")
		assert.Contains(t, b.text("#key"), "Used 10 Left 0")
		b.click("Reset key")
		assert.Contains(t, b.text("#key"), "Used 0 Left 10")
		assert.Equal(t, 10, there.passing(11, "acme"))

		b.click("Set limit")
		assert.Contains(t, b.text("[role=status]"), "The override is set")
		there.awaitCount(t, "acme", 20)
		assert.Equal(t, 10, there.passing(11, "acme"))
		stored, err := there.month.StoredOverrides(t.Context())
		require.NoError(t, err)
		require.Len(t, stored, 1)
		assert.WithinDuration(t, time.Now().Add(24*time.Hour), stored[0].Until, 5*patience)

		b.click("Remove override")
		there.awaitCount(t, "acme", 10)
	})

	b.run("by keyboard", func(t *testing.T) {
		b.visit(here.url)
		b.tabTo("globex")
		b.enter()
		b.tabTo("Reset key")
		b.enter()
		assert.Equal(t, 10, there.passing(11, "globex"))

		b.visit(here.url)
		b.tabTo("Key")
		b.write("globex")
		b.enter()
		b.tabTo("New limit")
		b.write("35/month") // Tab has selected the offer
		b.enter()
		there.awaitCount(t, "globex", 35)
	})

	b.run("a key of markup stays text, and only the page is loaded", func(t *testing.T) {
		b.visit(here.url)
		b.click(markup)
		b.click("Set limit")
		assert.Equal(t, markup, b.text("#key code"))
		assert.Zero(t, b.number(`document.querySelectorAll("img, b, script").length`))
		assert.Equal(t, "grid", b.string(`getComputedStyle(document.querySelector("main")).display`))
		assert.Empty(t, b.blocked)
		require.NotEmpty(t, b.requested)
		for _, requested := range b.requested {
			page, _, _ := strings.Cut(requested, "?")
			assert.Equal(t, here.url, page)
		}

		b.eval(`document.head.insertAdjacentHTML("beforeend", "<style>main { display: none }</style>")`, nil)
		assert.Equal(t, "grid", b.string(`getComputedStyle(document.querySelector("main")).display`), "the policy allows no other style")
	})

	b.run("an unlisted key is in no URL", func(t *testing.T) {
		l := stillLimiter(ratelimit.WithLogger(slog.New(slog.DiscardHandler)))
		page := serveAdmin(t, l) // before the bucket is declared, so it is not listed
		l.Bucket("api", ratelimit.PerMinute(10)).Allow("secret")

		b.visit(page)
		b.tabTo("Key")
		b.write("secret")
		b.enter()
		assert.Contains(t, b.text("#key"), "Used 1 Left 9")
		b.click("Reset key")
		assert.Contains(t, b.text("#key"), "Used 0 Left 10")
		b.tabTo("New limit")
		b.write("35/min")
		b.enter()
		b.click("Rate limits")
		b.click("secret")
		assert.Contains(t, b.text("#key"), "35/min")
		b.click("Remove override")
		assert.Contains(t, b.text("[role=status]"), "The override is removed")
		require.NotEmpty(t, b.requested)
		assert.NotContains(t, strings.Join(b.requested, " "), "secret")
	})

	b.run("a form on another origin changes nothing", func(t *testing.T) {
		site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `<!doctype html><form method="post" action="%s?bucket=month&key=initech&limit=unlimited&for=good">
				<button name="action" value="reset">reset</button> <button name="action" value="override">override</button></form>`, here.url)
		}))
		for _, action := range []string{"reset", "override"} {
			b.visit(site.URL)
			b.click(action)
			assert.Contains(t, b.text("body"), "another origin")
		}
		assert.Zero(t, here.passing(1, "initech"))
	})

	b.resize(360)
	fits := func(t *testing.T) {
		t.Helper()
		assert.Equal(t, 360, int(b.number(`document.documentElement.scrollWidth`)))
	}
	b.run("a phone does not scroll sideways", func(t *testing.T) {
		b.visit(here.url)
		fits(t)
		b.click(long)
		b.click("Set limit")
		fits(t)
		b.visit(here.url + "?" + url.Values{"bucket": {"month"}, "key": {long + long, long}}.Encode())
		fits(t)
	})

	b.run("the page warns when Redis is killed", func(t *testing.T) {
		b.visit(here.url)
		assert.Empty(t, b.text("[role=alert]"))
		store.Kill()
		b.click("acme")
		assert.Contains(t, b.text("[role=alert]"), "The store is down.")
		assert.Contains(t, b.string(`document.title`), "Store down")
		fits(t)
	})
}
