package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demotest"
)

const (
	path      = "/api/v1/notifications"
	hello     = `{"include_external_ids":["user-1"],"contents":{"en":"Hello"}}`
	broadcast = `{"included_segments":["All"],"contents":{"en":"Sale"}}`
)

// A server is the API on a real socket. Its clock stands still until it is moved.
type server struct {
	url   string
	api   *api
	clock *clock.Mock
}

func start(t *testing.T) server {
	t.Helper()
	mock := clock.NewMock()
	a := newAPI(nil, ratelimit.WithClock(mock))
	s := httptest.NewServer(a)
	t.Cleanup(s.Close)
	return server{s.URL, a, mock}
}

func (s server) post(key, body string, headers ...string) demotest.Reply {
	return demotest.Call(http.DefaultClient, http.MethodPost, s.url+path, key, body, headers...)
}

func (s server) get(key, id string) demotest.Reply {
	return demotest.Call(http.DefaultClient, http.MethodGet, s.url+path+"/"+id, key, "")
}

func (s server) recorded() int {
	s.api.records.mu.Lock()
	defer s.api.records.mu.Unlock()
	return len(s.api.records.byID)
}

func idOf(t *testing.T, r demotest.Reply) string {
	t.Helper()
	require.Equal(t, http.StatusCreated, r.Status, r.Body)
	return demotest.Decode[status](t, r).ID
}

func messageOf(t *testing.T, r demotest.Reply) string {
	t.Helper()
	return demotest.Decode[struct{ Message string }](t, r).Message
}

func TestEachBucketRefusesAfterItsBurstUntilItsWaitIsOver(t *testing.T) {
	for _, c := range []struct {
		bucket      string
		burst, wait int
		call        func(s server, i int) demotest.Reply
	}{
		{"ip", 6000, 1, func(s server, _ int) demotest.Reply { return s.get("demo-key-1", "1") }},
		{"send", 100, 1, func(s server, _ int) demotest.Reply { return s.post("demo-key-1", hello) }},
		{"read", 40, 1, func(s server, _ int) demotest.Reply { return s.get("demo-key-1", "1") }},
		{"anonymous", 120, 1, func(s server, i int) demotest.Reply {
			return s.post([]string{"wrong", "demo-key-locked"}[i%2], hello)
		}},
		{"broadcast", 10, 2, func(s server, i int) demotest.Reply {
			return s.post("demo-key-1", fmt.Sprintf(`{"tag":"t%d","contents":{"en":"Hi"}}`, i))
		}},
		{"audience", 10, 6, func(s server, i int) demotest.Reply {
			return s.post([]string{"demo-key-1", "demo-key-2"}[i%2], broadcast)
		}},
	} {
		t.Run(c.bucket, func(t *testing.T) {
			s := start(t)
			refuses := func(r demotest.Reply) bool { // the refusing bucket is the last that a call reaches
				return r.Status == http.StatusTooManyRequests && strings.HasSuffix(r.Header.Get("RateLimit-Policy"), `name="`+c.bucket+`"`)
			}
			for i := range c.burst {
				require.False(t, refuses(c.call(s, i)), "call %d", i)
			}
			r := c.call(s, c.burst)
			require.True(t, refuses(r), r)
			assert.Equal(t, strconv.Itoa(c.burst), r.Header.Get("RateLimit-Limit"))
			assert.Equal(t, "0", r.Header.Get("RateLimit-Remaining"))
			assert.Equal(t, strconv.Itoa(c.wait), r.Header.Get("Retry-After"))
			assert.Contains(t, messageOf(t, r), fmt.Sprintf("Too many requests. Retry after %d second", c.wait))

			s.clock.Add(time.Duration(c.wait) * time.Second)
			assert.Contains(t, []int{201, 401, 403, 404}, c.call(s, c.burst).Status)
		})
	}
}

func TestEachSizeLimitPassesAtItsValueAndRefusesAbove(t *testing.T) {
	text := func(format, letter string) func(int) string {
		return func(n int) string { return fmt.Sprintf(format, strings.Repeat(letter, n)) }
	}
	list := func(field, element string) func(int) string {
		return func(n int) string { return `"` + field + `":[` + strings.Repeat(","+element, n)[1:] + `]` }
	}
	for _, c := range []struct {
		field   func(int) string
		limit   int
		message string
	}{
		{list("include_subscription_ids", `"a"`), 500, "include_subscription_ids holds at most 500 ids."},
		{list("include_external_ids", `"a"`), 500, "include_external_ids holds at most 500 ids."},
		{func(n int) string {
			return []string{`"included_segments":["All"]`, `"included_segments":["Worldwide"]`}[n]
		}, 0,
			"This send reaches 1,200,000 devices. One send reaches at most 1,000,000."},
		{func(n int) string { return fmt.Sprint(`"throttle_rate_per_minute":`, n) }, 100_000,
			"throttle_rate_per_minute is a whole number from 1 to 100000."},
		{text(`"contents":{"de":%q}`, "a"), 2000, "contents is at most 2000 characters"},
		{text(`"headings":{"en":%q}`, "🙂"), 120, "headings is at most 120 characters"},
		{text(`"contents":{"en":%q}`, "€"), (4096 - len(`{"aps":{"alert":{"body":""}}}`)) / 3, "This notification is larger than 4KB."},
		{text(`"url":%q`, "a"), 500, "url is at most 500 characters."},
		{list("buttons", `{"text":"Open"}`), 1, "Send one button."},
	} {
		s := start(t)
		assert.NotEmpty(t, idOf(t, s.post("demo-key-1", `{"contents":{"en":"Hi"},`+c.field(c.limit)+`}`)))
		r := s.post("demo-key-1", `{"contents":{"en":"Hi"},`+c.field(c.limit+1)+`}`)
		assert.Equal(t, http.StatusUnprocessableEntity, r.Status, c.message)
		assert.Contains(t, messageOf(t, r), c.message)
		assert.NotEmpty(t, r.Header.Get("RateLimit-Remaining"))
		assert.Equal(t, 1, s.recorded())
	}
}

func TestANotificationIsReadBackWithItsDataCut(t *testing.T) {
	s := start(t)
	const body = `{"included_segments":[" all","ALL",""],"contents":{"en":"Hi"},"data":{%q:%q}}`
	id := idOf(t, s.post("demo-key-1", fmt.Sprintf(body, strings.Repeat("k", 41), strings.Repeat("v", 2001))))
	cut := fmt.Sprintf(body, strings.Repeat("k", 40), strings.Repeat("v", 2000))
	assert.JSONEq(t, fmt.Sprintf(`{"id":%q,"status":"recorded","devices":5000,"notification":%s}`, id, cut), s.get("demo-key-2", id).Body)
}

func TestAnotherAppsIDLooksLikeNone(t *testing.T) {
	s := start(t)
	r := s.get("demo-key-other", idOf(t, s.post("demo-key-1", hello)))
	assert.Equal(t, http.StatusNotFound, r.Status)
	assert.Equal(t, s.get("demo-key-other", "none").Body, r.Body)
}

func TestAReplayCountsButDoesNotSendTwice(t *testing.T) {
	s := start(t)
	first := s.post("demo-key-1", hello, "Idempotency-Key", "k")
	replay := s.post("demo-key-1", "{\r\n \"contents\": {\"en\": \"Hello\"}, \"include_external_ids\": [\"user-1\"]}", "Idempotency-Key", "k")
	assert.Equal(t, idOf(t, first), idOf(t, replay))
	assert.Empty(t, first.Header.Get("Idempotent-Replayed"))
	assert.Equal(t, "true", replay.Header.Get("Idempotent-Replayed"))
	assert.Equal(t, "98", replay.Header.Get("RateLimit-Remaining"))
	assert.Equal(t, 1, s.recorded())
}

func TestReplaysThatArriveTogetherSendOnce(t *testing.T) {
	s := start(t)
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			assert.Equal(t, http.StatusCreated, s.post("demo-key-1", hello, "Idempotency-Key", "k").Status)
		})
	}
	wg.Wait()
	assert.Equal(t, 1, s.recorded())
}

func TestAnIdempotencyKeyBelongsToOneAppAndOneNotification(t *testing.T) {
	s := start(t)
	require.Equal(t, http.StatusBadRequest, s.post("demo-key-1", "{", "Idempotency-Key", "k").Status, "which does not use up the key")
	id := idOf(t, s.post("demo-key-1", hello, "Idempotency-Key", "k"))
	assert.Equal(t, id, idOf(t, s.post("demo-key-2", hello, "Idempotency-Key", "k")))
	assert.NotEqual(t, id, idOf(t, s.post("demo-key-other", hello, "Idempotency-Key", "k")))
	assert.NotEqual(t, id, idOf(t, s.post("demo-key-1", hello)))

	r := s.post("demo-key-1", broadcast, "Idempotency-Key", "k")
	assert.Equal(t, http.StatusUnprocessableEntity, r.Status)
	assert.Contains(t, messageOf(t, r), "Idempotency-Key was used for another notification")
	assert.Equal(t, 3, s.recorded())
}

func TestABadRequestIsCountedAndToldTheCause(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		reply  demotest.Reply
		status int
		cause  string
	}{
		{s.post("", hello), 401, "missing or wrong"},
		{s.post("", hello, "Authorization", "Basic demo-key-1"), 401, "missing or wrong"},
		{s.post("demo-key-locked", hello), 403, "not allowed"},
		{s.post("demo-key-1", ""), 400, "not JSON"},
		{s.post("demo-key-1", hello+"}"), 400, "not JSON"},
		{s.post("demo-key-1", "{\"contents\":{\"en\":\"Caf\xe9\"}}"), 400, "not in UTF-8"},
		{s.post("demo-key-1", `{"included_segment":["All"],"contents":{"en":"Sale"}}`), 400, "included_segment"},
		{s.post("demo-key-1", "[]"), 400, "must be a JSON object"},
		{s.post("demo-key-1", `{"contents":"Hi"}`), 400, "contents has the wrong type"},
		{s.post("demo-key-1", `{"data":[1]}`), 400, "data has the wrong type"},
		{s.post("demo-key-1", `null`), 422, "contents is missing"},
		{s.post("demo-key-1", `{"included_segments":["Nobody"]}`), 422, `no segment "Nobody"`},
		{s.post("demo-key-1", strings.Repeat(" ", 1<<20+1)), 413, "larger than"},
		{s.get("demo-key-1", "a/b"), 404, "no route"},
		{demotest.Call(http.DefaultClient, http.MethodPut, s.url+path, "demo-key-1", hello), 405, "takes POST"},
	} {
		assert.Equal(t, c.status, c.reply.Status, c.cause)
		assert.Contains(t, messageOf(t, c.reply), c.cause)
		assert.NotEmpty(t, c.reply.Header.Get("RateLimit-Remaining"), c.cause)
	}
	assert.Zero(t, s.recorded())
}

func TestTheSchemeIsReadInAnyCase(t *testing.T) {
	assert.NotEmpty(t, idOf(t, start(t).post("", hello, "Authorization", "bearer  demo-key-1")))
}

func TestABroadcastAfterAByteOrderMarkCountsAsOne(t *testing.T) {
	r := start(t).post("demo-key-1", "\ufeff"+broadcast)
	assert.NotEmpty(t, idOf(t, r))
	assert.Contains(t, r.Header.Get("RateLimit-Policy"), `name="audience"`)
}

func TestTheOldestRecordsMakeRoom(t *testing.T) {
	var rs records
	large := make([]byte, 1<<20)
	for i := range 100 {
		rs.add(record{id: strconv.Itoa(i), notification: large})
	}
	_, newest := rs.find("", "99")
	assert.True(t, newest)
	assert.Len(t, rs.byID, 31)
}

func TestTheProgram(t *testing.T) {
	program := demotest.Build(t)

	t.Run("prints commands that work", func(t *testing.T) {
		out := demotest.Start(t, program).Paste(t, "Bearer demo-key-locked")
		assert.Regexp(t, `(?s)201 Created.*200 OK.*"Hello".*Too many requests.*1,200,000 devices.*403 Forbidden`, out)
	})

	t.Run("says what to do about a port that is taken", func(t *testing.T) {
		out, err := exec.Command(program, "-addr", strings.TrimPrefix(start(t).url, "http://")).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), "choose another address with -addr")
	})

	demotest.OnEachStore(t, "shares counts and replays but not records", func(t *testing.T, flags []string) {
		a, b := server{url: demotest.Start(t, program, flags...).URL}, server{url: demotest.Start(t, program, flags...).URL}
		id := idOf(t, a.post("demo-key-1", broadcast, "Idempotency-Key", "k"))
		replay := b.post("demo-key-2", broadcast, "Idempotency-Key", "k")
		assert.Equal(t, id, idOf(t, replay))
		assert.Equal(t, "8", replay.Header.Get("RateLimit-Remaining"))
		assert.Equal(t, http.StatusOK, a.get("demo-key-1", id).Status)
		assert.Equal(t, http.StatusNotFound, b.get("demo-key-1", id).Status)
	})
}
