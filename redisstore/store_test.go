package redisstore_test

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/servertest"
	"github.com/ratelimit/ratelimit/redisstore"
	"github.com/ratelimit/ratelimit/redisstore/internal/redistest"
)

func TestServersShareOneCountWhateverTheirClocksSay(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		srv := redistest.Start(t, program)
		var wg sync.WaitGroup
		var passed atomic.Int64
		for i := range 4 {
			mock := clock.NewMock()
			mock.Set(time.Unix(int64(i)*1e8, 0))
			s := newServer(t, redisstore.New(srv.Client(), patient), ratelimit.WithClock(mock))
			b := s.Bucket("b", ratelimit.PerDay(100))
			for range 50 {
				wg.Go(func() {
					if b.Allow("k") {
						passed.Add(1)
					}
				})
			}
			assert.WithinDuration(t, time.Now(), s.take(b.For("other")).Time(), time.Hour)
		}
		wg.Wait()
		assert.EqualValues(t, 100, passed.Load())
	})
}

func TestTheHeadersAreThoseOfOneServer(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	mock := clock.NewMock()
	mock.Set(time.Unix(1_792_310_400, 250e6))
	shared := ratelimit.WithStore(redisstore.NewOnTestClock(srv.Client(), mock.Now, patient))
	inMemory, inRedis := pushAPI(ratelimit.WithClock(mock)), pushAPI(shared)
	for _, body := range []string{`{}`, `{"tag":"a"}`, `{"included_segments":["a","b"]}`} {
		for range 12 {
			assert.Equal(t, send(inMemory, http.MethodPost, body), send(inRedis, http.MethodPost, body))
		}
	}
}

func pushAPI(opts ...ratelimit.Option) http.Handler {
	p := ratelimit.DefaultPolicy(func(*http.Request) (ratelimit.Caller, error) { return ratelimit.Caller{Key: "k"}, nil })
	return ratelimit.New(opts...).Enforce(p).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
}

func send(h http.Handler, method, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, "/", strings.NewReader(body)))
	return w
}

func TestAChainOrABatchIsOneRoundTrip(t *testing.T) {
	client := redistest.Start(t, servertest.Redis).Client()
	tap, store := tapped(client), redisstore.New(client, patient)
	s := newServer(t, store)
	a, b := s.Bucket("a", ratelimit.PerDay(9)), s.Bucket("b", ratelimit.PerDay(9))
	s.take(a.For("1"), b.For("2"), b.For("3"))
	assert.EqualValues(t, 1, tap.trips.Swap(0))
	_, err := s.TakeBatch(t.Context(), a.For("1"), b.For("2"), a.For("1").ShedBelow(0.5))
	require.NoError(t, err)
	assert.EqualValues(t, 1, tap.trips.Swap(0))

	api := pushAPI(ratelimit.WithStore(store))
	send(api, http.MethodGet, "")
	assert.EqualValues(t, 1, tap.trips.Swap(0))
	send(api, http.MethodPost, `{"included_segments":["a","b"]}`)
	assert.EqualValues(t, 2, tap.trips.Swap(0), "one before the body is read, and one after")
}

func TestCallsThatWaitTogetherTravelTogether(t *testing.T) {
	client := redistest.Start(t, servertest.Redis).Client()
	tap, s := tapped(client), newServer(t, redisstore.New(client, patient))
	k := s.Bucket("b", ratelimit.PerDay(1000)).For("k")
	tap.gate.Lock()
	var wg sync.WaitGroup
	var started atomic.Int64
	for range 100 {
		wg.Go(func() {
			started.Add(1)
			_, _ = s.Take(t.Context(), k)
		})
	}
	servertest.Await(t, "the calls to start", func() bool { return started.Load() == 100 })
	tap.gate.Unlock()
	wg.Wait()
	assert.Less(t, tap.trips.Load(), int64(12))
	assert.Equal(t, 900, s.left(k))
}

// These keys and values are the stored format, which every later release must read.
func TestTheStoredFormat(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.NewOnTestClock(srv.Client(), func() time.Time { return time.Unix(1_792_310_400, 0) }, patient))
	b := s.Bucket("play", ratelimit.PerMinute(10_800))
	const key = "ratelimit:v1:{87e5}:play:5ca2bc5f8250f26e3517a2e0ec80d0e3"
	doubles := func(numbers ...float64) string {
		var b []byte
		for _, n := range numbers {
			b = binary.LittleEndian.AppendUint64(b, math.Float64bits(n))
		}
		return string(b)
	}

	s.take(b.For("acme", "tv").Cost(100))
	assert.ElementsMatch(t, []string{key}, counts(t, srv))
	value := doubles(1_792_310_400_555_556, 4, 1_792_310_400e6, 9, 50_000, 1, 10_800)
	assert.Equal(t, hex.EncodeToString([]byte(value)), hex.EncodeToString([]byte(srv.Admin.Get(t.Context(), key).Val())))

	// 500 tokens used at 1,000 a minute, with loans and on the way to 100 a minute.
	used := doubles(1_792_310_430e6, 0, 1_792_310_400e6, 1, 60_000, 1, 1000)
	loans, next := doubles(1_792_310_400, 7, 5), doubles(1, 600_000, 1, 100)
	for _, value := range []string{used, used + loans, used + next, used + loans + next} {
		srv.Do("set", key, value)
		assert.Equal(t, 10_300, s.left(b.For("acme", "tv")))
	}
}

func TestASecretAndAPrefixChangeTheKey(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), patient, redisstore.WithPrefix("api/"), redisstore.WithSecret([]byte("pepper"))))
	s.take(s.Bucket("a {b}", ratelimit.PerDay(1)).For("203.0.113.7"))
	assert.Equal(t, []string{"api/v1:{b7e3}:a {b}:b7e303a9c8027293c0602fc6bf564edf"}, counts(t, srv))
}

func TestEveryKeyExpiresSoonAfterItIsFull(t *testing.T) {
	onEachServer(t, func(t *testing.T, program string) {
		for name, use := range map[string]func(*server) ratelimit.Decision{
			"a draw": func(s *server) ratelimit.Decision {
				return s.take(s.Bucket("b", ratelimit.PerHour(10)).For("k").Cost(3))
			},
			"a fraction of a microsecond": func(s *server) ratelimit.Decision {
				return s.take(s.Bucket("b", ratelimit.PerSecond(1e9)).For("k"))
			},
			"a window": func(s *server) ratelimit.Decision {
				return s.take(s.Bucket("b", ratelimit.PerDay(10).FixedWindow()).For("k"))
			},
			"a lowered limit": func(s *server) ratelimit.Decision {
				b := s.Bucket("b", ratelimit.PerHour(100))
				s.take(b.For("k").Cost(100))
				require.NoError(t, b.SetLimit(ratelimit.PerDay(10)))
				return s.take(b.For("k"))
			},
			"a century of debt": func(s *server) ratelimit.Decision {
				k := s.Bucket("b", ratelimit.PerDay(1)).For("k")
				require.NoError(t, s.Charge(t.Context(), k.Cost(36_500)))
				return s.take(k.Cost(0))
			},
		} {
			srv := redistest.Start(t, program)
			d := use(newServer(t, redisstore.New(srv.Client(), patient), ratelimit.WithFailClosed()))
			keys := counts(t, srv)
			require.Len(t, keys, 1, name)
			at, err := srv.Admin.Do(t.Context(), "pexpiretime", keys[0]).Int64()
			require.NoError(t, err)
			full := d.Time().Add(d.Reset)
			assert.WithinRange(t, time.UnixMilli(at), full, full.Add(5*time.Second), name)
		}
	})
}

func TestAValueThatIsNotOursIsReplaced(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.New(srv.Client(), patient))
	k := s.Bucket("b", ratelimit.PerDay(2)).For("k")
	s.take(k)
	key := counts(t, srv)[0]
	for _, size := range []int{0, 1, 56, 80, 88, 112, 5000} {
		for _, fill := range []string{"\x00", "x", "\xff", "\x7f"} {
			require.NoError(t, s.Reset(t.Context(), k))
			srv.Do("set", key, strings.Repeat(fill, size))
			assert.Equal(t, 2, s.passing(3, k), "%d × %q", size, fill)
		}
	}
	require.NoError(t, s.Reset(t.Context(), k))
	srv.Do("del", key)
	srv.Do("lpush", key, "a list")
	assert.Equal(t, 2, s.passing(3, k))
	s.neverFellBack()
}

func TestPerIPLimitersShareOnlyUnderTheSameLimit(t *testing.T) {
	store := ratelimit.WithStore(redisstore.New(redistest.Start(t, servertest.Redis).Client(), patient))
	passing := func(n int, limit ratelimit.Limit) (passed int) {
		h := ratelimit.PerIP(limit, store)(http.NotFoundHandler())
		for range n {
			if send(h, http.MethodGet, "").Code != http.StatusTooManyRequests {
				passed++
			}
		}
		return passed
	}
	named := ratelimit.New(store).Bucket("ip", ratelimit.PerHour(5))
	for named.Allow("192.0.2.1") {
	}
	logins := 0
	for range 10 {
		assert.Equal(t, 6, passing(6, ratelimit.PerMinute(600)))
		logins += passing(2, ratelimit.PerHour(5))
	}
	assert.Equal(t, 5, logins)
}

func TestMistakesInSetUpSayHowToMendThem(t *testing.T) {
	client := redis.NewClient(&redis.Options{})
	defer client.Close()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	l := ratelimit.New(ratelimit.WithStore(redisstore.New(client)))
	for advice, setUp := range map[string]func(){
		"use one server, Sentinel or Cluster": func() { redisstore.New(ring) },
		"pass one from redis.NewClient":       func() { redisstore.New(nil) },
		"leave out the braces":                func() { redisstore.WithPrefix("{app}:") },
		"pass 32 random bytes":                func() { redisstore.WithSecret(nil) },
		"such as 500*time.Millisecond":        func() { redisstore.WithTimeout(100) },
		"steps of 1µs: round the period":      func() { l.Bucket("b", ratelimit.Per(1, time.Second/3)) },
	} {
		func() {
			defer func() { assert.Contains(t, recover(), advice) }()
			setUp()
		}()
	}
}

func TestAPeekUnderAnotherLimitLeavesTheValueAndItsExpiryAlone(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	owner, other := newServer(t, redisstore.New(srv.Client(), patient)), newServer(t, redisstore.New(srv.Client(), patient))
	owner.take(owner.Bucket("b", ratelimit.PerDay(1000).FixedWindow()).For("k").Cost(1000))
	stored := func() []any {
		key := counts(t, srv)[0]
		return []any{srv.Admin.Get(t.Context(), key).Val(), srv.Admin.PExpireTime(t.Context(), key).Val()}
	}
	before := stored()
	assert.Zero(t, other.left(other.Bucket("b", ratelimit.PerSecond(1000), ratelimit.Batched()).For("k")))
	assert.Equal(t, before, stored())
}

func TestRatesTooCloseForAFloatAreToldApart(t *testing.T) {
	if strconv.IntSize < 64 {
		t.Skip("needs counts near 10^12")
	}
	over := func(seconds int64) ratelimit.Limit { // 30,000 a second, and one more
		return ratelimit.Per(int(30_000*seconds+1), time.Duration(seconds)*time.Second)
	}
	faster, slower := over(30_000_000), over(30_000_001)
	srv := redistest.Start(t, servertest.Redis)
	s := newServer(t, redisstore.NewOnTestClock(srv.Client(), func() time.Time { return time.Unix(1e9, 0) }, patient), ratelimit.WithFailClosed())
	b := s.Bucket("b", faster)
	s.take(b.For("k").Cost(1e9))
	require.NoError(t, b.SetLimit(slower.WithBurst(10)))
	s.take(b.For("k"))
	assert.Len(t, srv.Admin.Get(t.Context(), counts(t, srv)[0]).Val(), 56+32, "the excess keeps the old rate")
}

func TestAScriptThatDecidesOtherwiseThanGoIsAnError(t *testing.T) {
	store := redisstore.New(redistest.Start(t, servertest.Redis).Client(), patient)
	store.EditScripts("wait > hold", "false", "wait > horizon", "false")
	s := newServer(t, store, ratelimit.WithFailClosed())
	k := s.Bucket("b", ratelimit.PerDay(1)).For("k")
	s.take(k)
	_, err := s.Take(t.Context(), k)
	require.ErrorContains(t, err, "different decisions")
	s.recovers()
	assert.False(t, s.take(k).Allowed, "from then on it does without the script")
}

func TestAServerFollowsAKeyThatAnotherCountsUnderALargerLimit(t *testing.T) {
	srv := redistest.Start(t, servertest.Redis)
	small, large := ratelimit.Per(100, 366*24*time.Hour).FixedWindow(), ratelimit.Per(10_000, 366*24*time.Hour).FixedWindow()
	old, next := newServer(t, redisstore.New(srv.Client(), patient)), newServer(t, redisstore.New(srv.Client(), patient))
	b := old.Bucket("b", small)
	assert.True(t, b.Allow("k"))
	next.take(next.Bucket("b", large).For("k").Cost(500))
	assert.False(t, b.Allow("k"))
	require.NoError(t, b.SetLimit(large))
	assert.Equal(t, 9498, old.take(b.For("k")).Remaining)
}
