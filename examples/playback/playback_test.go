package main

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/demotest"
	"github.com/ratelimit/ratelimit/limitfile"
)

const (
	acme, acme2, globex = "acme-key-1", "acme-key-2", "globex-key-1"

	aPlay     = `{"episode":"e1"}`
	aPrefetch = `{"episode":"e1","intent":"prefetch"}`
)

func playFor(viewer string) string { return fmt.Sprintf(`{"viewer_ref":%q,"episode":"e1"}`, viewer) }

func batchOf(items ...string) string { return `{"items":[` + strings.Join(items, ",") + `]}` }

func times(n int, item string) string { return strings.Repeat(","+item, n)[1:] }

// A server is a way to call the API.
type server struct {
	client *http.Client
	url    string
}

func (s server) post(key, body string) demotest.Reply {
	return demotest.Call(s.client, http.MethodPost, s.url+"/api/delivery/v1/playback", key, body)
}

func (s server) get(key, path string) demotest.Reply {
	return demotest.Call(s.client, http.MethodGet, s.url+"/api/delivery/v1"+path, key, "")
}

// A service is the API for a synctest bubble, with its log.
type service struct {
	server
	t   *testing.T
	api *api
	log bytes.Buffer
}

func (s *service) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	s.api.ServeHTTP(w, r)
	return w.Result(), nil
}

func newService(t *testing.T) *service {
	t.Helper()
	s := &service{t: t}
	log := slog.New(slog.NewTextHandler(&s.log, nil))
	s.server, s.api = server{client: &http.Client{Transport: s}}, newAPI(nil, log)
	return s
}

func (s *service) override(text string) {
	path := filepath.Join(s.t.TempDir(), "overrides.json")
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
	require.NoError(s.t, limitfile.Load(s.api.limiter, path))
}

func (s *service) logged() string {
	synctest.Wait()
	return s.log.String()
}

// left returns how many more tickets acme could get now.
func (s *service) left() int {
	d, err := s.api.limiter.Peek(s.t.Context(), s.api.counters["playback"].For("acme"))
	require.NoError(s.t, err)
	return d.Remaining
}

func ticketOf(t *testing.T, r demotest.Reply) answer {
	t.Helper()
	require.Equal(t, http.StatusOK, r.Status, r.Body)
	a := demotest.Decode[answer](t, r)
	require.NotEmpty(t, a.Ticket)
	return a
}

func answersOf(t *testing.T, r demotest.Reply) []answer {
	t.Helper()
	return demotest.Decode[struct{ Items []answer }](t, r).Items
}

func TestEachCounterIsSharedByAnOrganisationsKeysAndNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		time.Sleep(45 * time.Second)
		for _, c := range []struct {
			counter, wait string
			limit         int
			paths         [2]string
		}{
			{"catalog", "1", 3000, [2]string{"/catalog", "/catalog"}},
			{"creatives", "15", 3000, [2]string{"/creatives", "/creatives/c1"}},
			{"videos", "15", 600, [2]string{"/videos", "/videos"}},
			{"video", "15", 3000, [2]string{"/videos/v1", "/videos/v2"}},
			{"config", "15", 600, [2]string{"/config", "/config"}},
		} {
			require.Equal(t, http.StatusUnauthorized, s.get("wrong", c.paths[0]).Status)
			for i := range c.limit {
				r := s.get([]string{acme, acme2}[i%2], c.paths[i%2])
				require.Equal(t, http.StatusOK, r.Status, c.counter)
				require.Equal(t, http.Header{"Content-Type": {"application/json"}}, r.Header)
			}
			r := s.get(acme, c.paths[0])
			assert.Equal(t, http.StatusTooManyRequests, r.Status)
			assert.Equal(t, http.Header{
				"Content-Type": {"application/json"}, "Cache-Control": {"no-store"}, "Retry-After": {c.wait},
				"X-Ratelimit-Limit": {fmt.Sprint(c.limit)}, "X-Ratelimit-Window": {"60"},
			}, r.Header)
			assert.Regexp(t, `^{"error":"The `+c.counter+` limit [^"]*","error_code":"rate_limited"}`, r.Body)
			assert.Equal(t, http.StatusOK, s.get(globex, c.paths[0]).Status)
		}
	})
}

func TestPrefetchIsShedAtAFifthAndAPlayIsHeldAtTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		for range 87 {
			s.post(acme, batchOf(times(100, aPrefetch)))
		}
		require.Equal(t, 2160, s.left())
		r := s.post(acme, aPrefetch)
		assert.Equal(t, http.StatusTooManyRequests, r.Status)
		assert.Equal(t, "10800", r.Header.Get("X-RateLimit-Limit"))
		assert.Equal(t, "1", r.Header.Get("Retry-After"))
		assert.Regexp(t, `"error":"The playback limit .*"error_code":"rate_limited","reason":"prefetch_shed","retry_after":1}`, r.Body)

		start := time.Now()
		for range 36 {
			s.post(acme, batchOf(times(60, aPlay)))
		}
		require.Zero(t, time.Since(start))
		answers := answersOf(t, s.post(acme, batchOf(times(91, aPlay))))
		assert.Equal(t, playHold, time.Since(start))
		assert.Equal(t, http.StatusOK, answers[89].Status)
		assert.Equal(t, answer{Status: http.StatusTooManyRequests, flatError: rateLimited, RetryAfter: 1}, answers[90])
	})
}

func TestABatchServesPlaysFirstAndAnswersInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "5/min"}}}`)
		r := s.post(acme, batchOf(aPrefetch, aPrefetch, aPrefetch, times(3, aPlay)))
		assert.Equal(t, http.StatusOK, r.Status)
		assert.Equal(t, http.Header{"Content-Type": {"application/json"}}, r.Header)
		var got []string
		for _, a := range answersOf(t, r) {
			got = append(got, fmt.Sprintf("%d %s %d", a.Status, a.Reason, a.RetryAfter))
		}
		assert.Equal(t, []string{"200  0", "429 prefetch_shed 12", "429 prefetch_shed 24", "200  0", "200  0", "200  0"}, got)
		assert.Equal(t, 1, s.left())
	})
}

func TestABatchWithNothingServedIs429WithTheShortestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "5/min"}}}`)
		s.post(acme, batchOf(times(5, aPlay)))
		r := s.post(acme, batchOf(aPrefetch, aPlay))
		assert.Equal(t, http.StatusTooManyRequests, r.Status)
		assert.Equal(t, "12", r.Header.Get("Retry-After"))
		assert.Equal(t, "5", r.Header.Get("X-RateLimit-Limit"))
		assert.Equal(t, rateLimited, demotest.Decode[flatError](t, r))
		assert.Len(t, answersOf(t, r), 2)
	})
}

func TestALimitOfZeroIsRefusedWithNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "0/min"}}}`)
		r := s.post(acme, aPlay)
		assert.Equal(t, http.StatusTooManyRequests, r.Status)
		assert.Empty(t, r.Header.Get("Retry-After"))
		assert.Equal(t, "never_fits", demotest.Decode[answer](t, r).Reason)
	})
}

func TestARepeatGetsTheSameTicketEvenAtTheCeilingWhileItHasFiveMinutesLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "1/day"}}}`)
		first := ticketOf(t, s.post(acme, playFor("v1")))
		time.Sleep(10 * time.Minute)
		assert.Equal(t, first, ticketOf(t, s.post(acme2, `{"viewer_ref":"v1","episode":"e1","intent":" Play"}`)))
		assert.Equal(t, http.StatusOK, s.post(acme, batchOf(aPlay, playFor("v1"))).Status)

		time.Sleep(time.Nanosecond)
		assert.Equal(t, http.StatusTooManyRequests, s.post(acme, playFor("v1")).Status)
		s.override(`{}`)
		assert.NotEqual(t, first.Ticket, ticketOf(t, s.post(acme, playFor("v1"))).Ticket, "the refusal is not kept")
	})
}

func TestOnlyIdenticalRequestsOfAKnownViewerShareATicket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		tickets := map[ticket]bool{ticketOf(t, s.post(globex, playFor("v1"))).Ticket: true}
		for _, a := range answersOf(t, s.post(acme, batchOf(times(3, playFor("v1")), playFor("v2"), aPlay, aPlay,
			`{"viewer_ref":"v1","episode":"e2"}`,
			`{"viewer_ref":"v1","episode":"e1","intent":"prefetch"}`,
			`{"viewer_ref":"v1","episode":"e1","device":"tv"}`))) {
			tickets[a.Ticket] = true
		}
		assert.Len(t, tickets, 8)
		assert.Equal(t, 10_800-7, s.left())
	})
}

func TestIdenticalPlaysThatAreHeldTogetherCountOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "2/s burst 1"}}}`)
		s.post(acme, aPlay)
		replies := make([]demotest.Reply, 20)
		var wg sync.WaitGroup
		for i := range replies {
			wg.Go(func() { replies[i] = s.post(acme, playFor("v1")) })
		}
		wg.Wait()
		for _, r := range replies {
			assert.Equal(t, ticketOf(t, replies[0]), ticketOf(t, r))
		}
	})
}

func TestTheOperatorIsAlertedOnceAMinuteAndSeesMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t)
		s.override(`{"playback": {"overrides": {"acme": "5/min"}}}`)
		for range 2 {
			time.Sleep(time.Minute)
			for range 10 {
				s.post(acme, aPrefetch)
			}
		}
		assert.Equal(t, 2, strings.Count(s.logged(), `has reached its ceiling" organisation=acme counter=playback reason=shed`))
		assert.NotContains(t, s.logged(), acme)

		metrics := demotest.Call(s.client, http.MethodGet, "/metrics", "", "").Body
		assert.Contains(t, metrics, `ratelimit_decisions_total{bucket="playback",outcome="refused",reason="shed"} 12`)
		assert.NotContains(t, metrics, "acme")
	})
}

func TestABadRequestIsToldTheCauseAndCountsNothing(t *testing.T) {
	api := newAPI(nil, slog.Default())
	socket := httptest.NewServer(api)
	defer socket.Close()
	s := server{socket.Client(), socket.URL}
	for _, c := range []struct {
		reply  demotest.Reply
		status int
		cause  string
	}{
		{s.post("wrong", aPlay), 401, "missing or wrong"},
		{s.post(acme, `{"episode":"e1","intent":"watch"}`), 400, `intent is "watch"`},
		{s.post(acme, batchOf(aPlay, `{"episode":"e1","intent":"watch"}`)), 400, `items[1].intent is "watch"`},
		{s.post(acme, batchOf(aPlay, "null")), 400, "items[1].episode is missing"},
		{s.post(acme, batchOf(times(101, aPlay))), 400, "1 to 100 items. This one has 101"},
		{s.post(acme, batchOf()), 400, "This one has 0"},
		{s.post(acme, `{"viewer_ref":"v1","items":[`+aPlay+`]}`), 400, "go inside each of the items"},
		{s.post(acme, `{"episode":1}`), 400, "episode has the wrong type"},
		{s.post(acme, `{"episode"`), 400, "not JSON"},
		{s.post(acme, aPlay+strings.Repeat(" ", maxBodyBytes)), 413, "larger than 65536 bytes"},
		{s.get(acme, "/playback"), 405, "takes POST"},
		{s.get(acme, "/nothing"), 404, "no route"},
		{s.get(acme, "/videos/none"), 404, `the id "none"`},
	} {
		e := demotest.Decode[flatError](t, c.reply)
		assert.Equal(t, c.status, c.reply.Status, c.cause)
		assert.Contains(t, e.Error, c.cause)
		assert.NotEmpty(t, e.Code, c.cause)
	}
	assert.Zero(t, api.counters["playback"].Len())
}
