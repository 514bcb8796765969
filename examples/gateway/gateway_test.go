package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/examples/internal/demotest"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
)

const (
	key   = "demo-key-1"
	short = `{"prompt":"Say hello","max_tokens":1}`    // estimated at 4 tokens
	long  = `{"prompt":"Say hello","max_tokens":7997}` // estimated at 8,000
)

var (
	quickModel = standInModel(func(context.Context) {})
	// stalledModel sends one word, and then waits for the client to hang up.
	stalledModel = standInModel(func(ctx context.Context) { <-ctx.Done() })
)

// A server is the gateway on a real socket. Its clock stands still until it is moved.
type server struct {
	url   string
	clock *clock.Mock
	ended chan struct{} // gets a value when the gateway is done with a request
}

func start(t *testing.T, model http.Handler, opts ...ratelimit.Option) server {
	t.Helper()
	upstream := httptest.NewServer(model)
	t.Cleanup(upstream.Close)
	s := server{clock: clock.NewMock(), ended: make(chan struct{}, 100)}
	opts = append([]ratelimit.Option{ratelimit.WithClock(s.clock)}, opts...)
	gateway := newGateway(&url.URL{Scheme: "http", Host: upstream.Listener.Addr().String()}, opts...)
	socket := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { s.ended <- struct{}{} }()
		gateway.ServeHTTP(w, r)
	}))
	t.Cleanup(socket.Close)
	s.url = socket.URL + "/v1/completions"
	return s
}

// post makes a request, and waits until the gateway is done with it.
func (s server) post(key, body string) demotest.Reply {
	r := demotest.Call(http.DefaultClient, http.MethodPost, s.url, key, body)
	<-s.ended
	return r
}

func (s server) request(ctx context.Context, t *testing.T, key, body string) *http.Request {
	t.Helper()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Authorization", "Bearer "+key)
	return r
}

// open starts a stream, and reads its first word.
func (s server) open(t *testing.T, key, body string) *http.Response {
	t.Helper()
	res, err := http.DefaultClient.Do(s.request(t.Context(), t, key, body))
	require.NoError(t, err)
	line, err := bufio.NewReader(res.Body).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, `data: {"text":"This","total_tokens":3}`+"\n", line)
	return res
}

func (s server) hangUp(stream *http.Response) {
	_ = stream.Body.Close()
	<-s.ended
}

// tokensLeft reads the tokens from the refusal of a prompt that can never fit, which takes none.
func (s server) tokensLeft(t *testing.T) int {
	t.Helper()
	r := s.post(key, fmt.Sprintf(`{"prompt":%q}`, strings.Repeat("a", 80_000)))
	refused(t, r, "")
	left, err := strconv.Atoi(r.Header.Get("X-RateLimit-Remaining-Tokens"))
	require.NoError(t, err)
	return left
}

func refused(t *testing.T, r demotest.Reply, retryAfter string) {
	t.Helper()
	require.Equal(t, http.StatusTooManyRequests, r.Status, r.Body)
	assert.Equal(t, retryAfter, r.Header.Get("Retry-After"))
}

func TestEachLimitHasItsHeaders(t *testing.T) {
	h := start(t, quickModel).post(key, long).Header
	for name, want := range map[string]string{
		"Limit-Requests": "60", "Remaining-Requests": "59", "Reset-Requests": "1",
		"Limit-Tokens": "20000", "Remaining-Tokens": "12000", "Reset-Tokens": "24",
		"Limit-Streams": "4", "Remaining-Streams": "3", "Reset-Streams": "1",
	} {
		assert.Equal(t, []string{want}, h.Values("X-RateLimit-"+name), name)
	}
}

func TestAKeyHasSixtyRequestsAMinute(t *testing.T) {
	s := start(t, quickModel)
	for range 60 {
		require.Equal(t, http.StatusOK, s.post(key, short).Status)
	}
	refused(t, s.post(key, short), "1")
	assert.Equal(t, http.StatusOK, s.post("demo-key-2", short).Status)
	s.clock.Add(time.Second)
	assert.Equal(t, http.StatusOK, s.post(key, short).Status)
}

func TestAnEstimateThatWasTooHighIsRefunded(t *testing.T) {
	s := start(t, quickModel)
	assert.Contains(t, s.post(key, long).Body, `{"text":"time.","total_tokens":16}`)
	assert.Equal(t, 20_000-16, s.tokensLeft(t))
}

func TestUseBeyondTheEstimateIsChargedAndWaitedOff(t *testing.T) {
	s := start(t, quickModel)
	r := s.post(key, fmt.Sprintf(`{"prompt":%q,"max_tokens":1}`, strings.Repeat("a ", 29_995)))
	assert.Equal(t, "5001", r.Header.Get("X-RateLimit-Remaining-Tokens"))
	assert.Contains(t, r.Body, `"total_tokens":29996`)
	refused(t, s.post(key, short), "30")
	s.clock.Add(30 * time.Second)
	assert.Equal(t, http.StatusOK, s.post(key, short).Status)
}

func TestEstimatesCountUntilTheClientHangsUp(t *testing.T) {
	s := start(t, stalledModel)
	first, second := s.open(t, key, long), s.open(t, key, long)
	refused(t, s.post(key, long), "12")
	s.hangUp(first)
	s.hangUp(second)
	assert.Equal(t, 20_000-2*3, s.tokensLeft(t))
}

func TestHangingUpBeforeTheAnswerCostsThePrompt(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	s := start(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		hangUp()
		<-r.Context().Done()
	}))
	_, err := http.DefaultClient.Do(s.request(ctx, t, key, fmt.Sprintf(`{"prompt":%q}`, strings.Repeat("a", 400))))
	require.ErrorIs(t, err, context.Canceled)
	<-s.ended
	assert.Equal(t, 20_000-100, s.tokensLeft(t))
}

func TestAKeyHasFourStreamsAtOnce(t *testing.T) {
	s := start(t, stalledModel)
	var last *http.Response
	for range 4 {
		last = s.open(t, key, short)
	}
	r := s.post(key, short)
	refused(t, r, "1")
	assert.Equal(t, "0", r.Header.Get("X-RateLimit-Remaining-Streams"))
	assert.Equal(t, "19984", r.Header.Get("X-RateLimit-Remaining-Tokens"), "the refused stream took none")
	s.open(t, "demo-key-2", short)
	s.hangUp(last)
	s.open(t, key, short)
}

func TestAModelThatFailsCostsNoTokens(t *testing.T) {
	for status, model := range map[int]http.HandlerFunc{
		http.StatusServiceUnavailable: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		http.StatusBadGateway:         func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		s := start(t, model)
		assert.Equal(t, status, s.post(key, long).Status)
		assert.Equal(t, 20_000, s.tokensLeft(t))
	}
}

func TestTheModelGetsWhatWasEstimatedAndNoKey(t *testing.T) {
	s := start(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		_, _ = io.Copy(w, r.Body)
	}))
	assert.JSONEq(t, `{"prompt":"Hi","max_tokens":1024}`, s.post(key, `{"prompt":"Hi","answers":50}`).Body)
}

func TestABadRequestIsToldTheCause(t *testing.T) {
	s := start(t, quickModel)
	for _, c := range []struct {
		key, body string
		status    int
		cause     string
	}{
		{"wrong", short, 401, "missing or wrong"},
		{key, "{", 400, "not JSON"},
		{key, "{}", 422, "prompt is missing"},
		{key, `{"prompt":"Hi","max_tokens":-1}`, 422, "from 1 to 8192"},
		{key, `{"prompt":"Hi","max_tokens":8193}`, 422, "from 1 to 8192"},
		{key, strings.Repeat(" ", 1<<20+1), 413, "larger than 1 MiB"},
	} {
		r := s.post(c.key, c.body)
		assert.Equal(t, c.status, r.Status, c.cause)
		assert.Contains(t, r.Body, c.cause)
	}
	assert.Equal(t, 20_000, s.tokensLeft(t))
}

func TestTheMeterReadsEventsThatArriveInPieces(t *testing.T) {
	const stream = "data: {\"total_tokens\":3}\n\ndata: {\"total_tokens\":4}\n\ndata: [DONE]\n\n"
	var used int
	passed, err := io.ReadAll(&meter{ReadCloser: io.NopCloser(iotest.OneByteReader(strings.NewReader(stream))), used: &used})
	require.NoError(t, err)
	assert.Equal(t, stream, string(passed))
	assert.Equal(t, 4, used)
}

func TestTwoServersShareStreamsAndTokensThroughRedis(t *testing.T) {
	opts, err := redis.ParseURL(servertest.Start(t, servertest.Redis, nil).URL())
	require.NoError(t, err)
	join := func() server {
		client := redis.NewClient(opts)
		t.Cleanup(func() { _ = client.Close() })
		store := redisstore.New(client, redisstore.WithTimeout(10*time.Second))
		return start(t, stalledModel, ratelimit.WithStore(store), ratelimit.WithClock(clock.New()))
	}
	a, b := join(), join()
	a.open(t, key, short)
	b.open(t, key, short)
	onA, onB := a.open(t, key, long), b.open(t, key, long)
	r := a.post(key, short)
	refused(t, r, "1")
	assert.Equal(t, "0", r.Header.Get("X-RateLimit-Remaining-Streams"))

	// Redis counts by its own clock, so up to 10 s of refill are allowed for.
	assert.InDelta(t, 4_000, b.tokensLeft(t), 3_333)
	a.hangUp(onA)
	b.hangUp(onB)
	assert.InDelta(t, 20_000, a.tokensLeft(t), 14, "the four streams have 4, 4, 3 and 3")
	assert.Equal(t, "1", b.open(t, key, long).Header.Get("X-RateLimit-Remaining-Streams"))
}

func TestTheProgramPrintsCommandsThatWork(t *testing.T) {
	out := demotest.Start(t, demotest.Build(t)).Paste(t, "Bearer demo-key-2")
	assert.Regexp(t, `(?s)Remaining-Tokens: 11997.*"time\.".*hung up.*200 OK.*"This"`, out)
	statuses := strings.Fields(out[strings.LastIndex(out, "}")+1:])
	assert.ElementsMatch(t, strings.Fields("200 200 200 200 429  200 200 429"), statuses)
}
