package compat

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/fakestore"
	"github.com/ratelimit/ratelimit/internal/servertest"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the admin page")

// docs/admin.png is the file 1120-light.png of "go test ./compat -run Screenshots -screenshots DIR".
func TestScreenshotsOfTheAdminPage(t *testing.T) {
	if *screenshots == "" {
		return
	}
	url := busyFleet(t)
	b := openTab(t)
	for _, width := range []int{1120, 360} {
		b.resize(width)
		b.visit(url + "?bucket=month&key=acme")
		for _, scheme := range []string{"light", "dark"} {
			require.NoError(t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%d-%s.png", width, scheme)), b.screenshot(scheme), 0o600))
		}
	}
}

// busyFleet plays 15 minutes of made-up traffic on three servers, and returns the admin page of one.
func busyFleet(t *testing.T) (url string) {
	t.Helper()
	now, random := clock.NewMock(), rand.New(rand.NewPCG(1, 2))
	now.Set(time.Date(2027, time.March, 18, 14, 20, 0, 0, time.UTC))
	var values fakestore.Store
	store := fakestore.Func(func(ctx context.Context, keys []string, change func(time.Time, [][]byte) []ratelimit.Write) error {
		return values.Update(ctx, keys, func(_ time.Time, values [][]byte) []ratelimit.Write { return change(now.Now(), values) })
	})
	var servers []*ratelimit.Limiter
	var urls []string
	for range 3 {
		l := ratelimit.New(ratelimit.WithClock(now), ratelimit.WithStore(store))
		l.Bucket("minute", ratelimit.PerMinute(120))
		l.Bucket("day", ratelimit.PerDay(5000).In(time.UTC))
		l.Bucket("month", ratelimit.PerMonth(50_000))
		servers, urls = append(servers, l), append(urls, serveAdmin(t, l))
	}
	first := servers[0]
	day, month := first.Buckets()[1], first.Buckets()[2]
	require.NoError(t, first.Charge(t.Context(), month.For("acme").Cost(49_300), month.For("stark").Cost(49_780), day.For("hooli").Cost(4400)))
	require.NoError(t, day.Override(t.Context(), "wayne", ratelimit.PerDay(20_000).In(time.UTC), now.Now().Add(19*time.Hour)))

	for minute := range 15 {
		for _, tenant := range []struct {
			name        string
			calls, peak int // in a minute, and more in the busiest
		}{{"acme", 70, 0}, {"globex", 60, 260}, {"hooli", 50, 0}, {"initech", 95, 90}, {"stark", 16, 0}, {"umbrella", 105, 45}, {"wayne", 80, 0}} {
			for range tenant.calls*(75+random.IntN(50))/100 + tenant.peak/(1+(minute-5)*(minute-5)) {
				l := servers[random.IntN(len(servers))]
				b := l.Buckets()
				_, err := l.Take(t.Context(), b[0].For(tenant.name), b[1].For(tenant.name), b[2].For(tenant.name))
				require.NoError(t, err)
			}
		}
		for _, url := range urls { // a look books the calls in this minute
			get(t, http.DefaultClient, url, nil)
		}
		if minute < 14 {
			now.Add(time.Minute)
		}
	}
	now.Add(41 * time.Second)
	servertest.Await(t, "the servers to agree", func() bool {
		page := get(t, http.DefaultClient, urls[0], nil).body
		return strings.Contains(page, "3 servers") && page == get(t, http.DefaultClient, urls[1], nil).body && page == get(t, http.DefaultClient, urls[2], nil).body
	})
	return urls[0]
}
