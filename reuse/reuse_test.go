package reuse_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/reuse"
)

const life, minLife = 15 * time.Minute, 5 * time.Minute

var errRefused = errors.New("refused")

// An office issues the tickets 1, 2, 3 and so on through its cache.
type office struct {
	*reuse.Cache[int]
	now    func() time.Time
	takes  time.Duration // to issue
	issued atomic.Int64
}

func newOffice(opts ...reuse.Option) *office {
	return &office{Cache: reuse.New[int](minLife, opts...), now: time.Now}
}

func (o *office) issue(context.Context) (int, time.Time, error) {
	time.Sleep(o.takes)
	return int(o.issued.Add(1)), o.now().Add(life), nil
}

func (o *office) ticket(key ...string) int {
	n, _ := o.Get(context.Background(), key, o.issue)
	return n
}

// batch returns the tickets for keys, and the indexes that it was asked to issue, call by call.
func (o *office) batch(keys ...reuse.Key) (tickets []int, calls [][]int) {
	for _, r := range o.GetBatch(context.Background(), keys, func(_ context.Context, indexes []int) ([]reuse.Result[int], error) {
		time.Sleep(o.takes)
		calls = append(calls, indexes)
		results := make([]reuse.Result[int], len(indexes))
		for i := range results {
			results[i] = reuse.Result[int]{Value: int(o.issued.Add(1)), Expires: o.now().Add(life)}
		}
		return results, nil
	}) {
		tickets = append(tickets, r.Value)
	}
	return tickets, calls
}

// begin starts a call for the key "a" in a bubble, and returns its error once it has one.
func (o *office) begin(ctx context.Context, issue func(context.Context) (int, time.Time, error)) <-chan error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("did not return")
		defer func() { _ = recover(); done <- err }()
		_, err = o.Get(ctx, reuse.Key{"a"}, issue)
	}()
	synctest.Wait()
	return done
}

func TestAValueIsReusedWhileItHasEnoughLifeLeft(t *testing.T) {
	mock := clock.NewMock()
	o := newOffice(reuse.WithClock(mock))
	o.now = mock.Now

	assert.Equal(t, 1, o.ticket("a"))
	mock.Add(life - minLife)
	assert.Equal(t, 1, o.ticket("a"), "with exactly minLife left")
	mock.Add(time.Nanosecond)
	assert.Equal(t, 2, o.ticket("a"))
	assert.Equal(t, 2, o.ticket("a"))
}

func TestAnExpiredValueIsNeverReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := &office{Cache: reuse.New[int](0), now: time.Now}
		assert.Equal(t, 1, o.ticket("a"))
		time.Sleep(life - time.Nanosecond)
		assert.Equal(t, 1, o.ticket("a"))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 2, o.ticket("a"))
	})
}

func TestACacheMadeOutsideABubbleWorksInsideIt(t *testing.T) {
	o := newOffice()
	o.ticket("outside")
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 2, o.ticket("a"))
		assert.Equal(t, 2, o.ticket("a"))
		time.Sleep(life)
		assert.Equal(t, 3, o.ticket("a"))
	})
}

func TestAnyExpiryIsUnderstood(t *testing.T) {
	for expires, reused := range map[time.Time]bool{
		{}:                          false,
		time.Now().Add(time.Minute): false,
		time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC): true,
	} {
		o := newOffice()
		o.now = func() time.Time { return expires.Add(-life) }
		assert.Equal(t, 1, o.ticket("a"))
		assert.Equal(t, reused, o.ticket("a") == 1, expires)
	}
}

func TestThePartsOfAKeyDoNotRunTogether(t *testing.T) {
	keys := []reuse.Key{{"a:b", "c"}, {"a", "b:c"}, {"ab"}, {"a", "b"}, {"ab", ""}, {"", "ab"}, {""}, {"", ""}, {"\x00"}}
	o := newOffice()
	for range 2 {
		tickets, _ := o.batch(keys...)
		assert.Equal(t, []int{1, 2, 3, 4, 5, 6, 7, 8, 9}, tickets)
	}
}

func TestAKeyWithNoPartsIsNeverReused(t *testing.T) {
	o := newOffice()
	tickets, _ := o.batch(nil, reuse.Key{}, nil)
	assert.Equal(t, []int{1, 2, 3}, tickets)
	assert.Equal(t, 4, o.ticket())
}

func TestIdenticalCallsThatArriveTogetherIssueOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffice()
		o.takes = time.Second
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() { assert.Equal(t, 1, o.ticket("a")) })
		}
		wg.Wait()
	})
}

func TestAFailureReachesThoseThatWaitAndIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffice()
		first := o.begin(t.Context(), func(context.Context) (int, time.Time, error) {
			time.Sleep(time.Second)
			return 99, time.Now().Add(life), errRefused
		})
		second := o.begin(t.Context(), o.issue)
		require.ErrorIs(t, <-first, errRefused)
		require.ErrorIs(t, <-second, errRefused)
		assert.Equal(t, 1, o.ticket("a"))
	})
}

func TestAWaiterHonoursItsOwnContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffice()
		o.takes = time.Minute
		first, start := o.begin(t.Context(), o.issue), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, <-o.begin(ctx, o.issue), context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		require.NoError(t, <-first)
	})
}

func TestWhenTheFirstCallerGivesUpOneOfTheOthersIssues(t *testing.T) {
	for name, giveUp := range map[string]func(){"cancelled": func() {}, "panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOffice()
				ctx, cancel := context.WithCancel(t.Context())
				first := o.begin(ctx, func(ctx context.Context) (int, time.Time, error) {
					<-ctx.Done()
					giveUp()
					return 0, time.Time{}, ctx.Err()
				})
				second, third := o.begin(t.Context(), o.issue), o.begin(t.Context(), o.issue)
				cancel()
				require.Error(t, <-first)
				require.NoError(t, <-second)
				require.NoError(t, <-third)
				assert.EqualValues(t, 1, o.issued.Load())
			})
		})
	}
}

func TestAPanicReachesItsOwnCaller(t *testing.T) {
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = newOffice().Get(t.Context(), reuse.Key{"a"}, func(context.Context) (int, time.Time, error) { panic("boom") })
	})
}

func TestWhatWasIssuedForACancelledCallIsKept(t *testing.T) {
	o := newOffice()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := o.Get(ctx, reuse.Key{"a"}, func(ctx context.Context) (int, time.Time, error) {
		cancel()
		return o.issue(ctx)
	})
	require.NoError(t, err)
	assert.Equal(t, 1, o.ticket("a"))

	_, err = o.Get(ctx, reuse.Key{"b"}, o.issue)
	require.ErrorIs(t, err, context.Canceled)
	assert.EqualValues(t, 1, o.issued.Load(), "nothing is issued on a context that is done")
}

func TestABatchIssuesOnlyWhatIsMissingInOneCall(t *testing.T) {
	o := newOffice()
	o.ticket("kept")
	tickets, calls := o.batch(reuse.Key{"b"}, reuse.Key{"kept"}, reuse.Key{"b"}, nil, reuse.Key{"c"})
	assert.Equal(t, []int{2, 1, 2, 3, 4}, tickets)
	assert.Equal(t, [][]int{{0, 3, 4}}, calls)

	_, calls = o.batch(reuse.Key{"b"}, reuse.Key{"c"})
	assert.Empty(t, calls)
}

func TestAFailureInABatchIsItsItemsAlone(t *testing.T) {
	o := newOffice()
	get := func(results []reuse.Result[int], err error) []reuse.Result[int] {
		return o.GetBatch(t.Context(), []reuse.Key{{"a"}, {"b"}, {"b"}}, func(context.Context, []int) ([]reuse.Result[int], error) { return results, err })
	}
	good, bad := reuse.Result[int]{Value: 7, Expires: time.Now().Add(life)}, reuse.Result[int]{Err: errRefused}
	assert.Equal(t, []reuse.Result[int]{good, bad, bad}, get([]reuse.Result[int]{good, bad}, nil))
	assert.Equal(t, []reuse.Result[int]{good, bad, bad}, get(nil, errRefused))
	require.EqualError(t, get(nil, nil)[1].Err, "reuse: issue returned 0 results for 1 indexes")
	assert.Equal(t, 1, o.ticket("b"))
}

func TestOverlappingBatchesIssueEachKeyOnceAndDoNotDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffice()
		o.takes = time.Second
		var seen sync.Map
		var wg sync.WaitGroup
		start, random := time.Now(), rand.New(rand.NewPCG(1, 2))
		for range 100 {
			keys := make([]reuse.Key, 10)
			for i := range keys {
				keys[i] = reuse.Key{strconv.Itoa(random.IntN(50))}
			}
			wg.Go(func() {
				tickets, _ := o.batch(keys...)
				for i, ticket := range tickets {
					first, _ := seen.LoadOrStore(keys[i][0], ticket)
					assert.Equal(t, first, ticket)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 50, o.issued.Load())
		assert.Equal(t, time.Second, time.Since(start), "no batch waits for another before it issues")
	})
}

// kept returns how many of the keys from up to end have a value.
func (o *office) kept(from, end int) (n int) {
	for i := from; i < end; i++ {
		refuse := func(context.Context) (int, time.Time, error) { return 0, time.Time{}, errRefused }
		if _, err := o.Get(context.Background(), reuse.Key{strconv.Itoa(i)}, refuse); err == nil {
			n++
		}
	}
	return n
}

func TestAFullCacheKeepsTheLastValues(t *testing.T) {
	o := newOffice(reuse.WithMaxValues(100))
	for i := range 5050 {
		o.ticket(strconv.Itoa(i))
	}
	assert.Zero(t, o.kept(0, 4950))
	assert.Equal(t, 100, o.kept(4950, 5050))
}

func TestAValueThatWasIssuedAnewIsAmongTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOffice(reuse.WithMaxValues(2))
		o.ticket("a")
		time.Sleep(life)
		o.ticket("a")
		o.ticket("b")
		assert.Equal(t, 2, o.ticket("a"))
	})
}

func TestSpentValuesAreLetGoAsCallsGoOn(t *testing.T) {
	mock := clock.NewMock()
	c := reuse.New[*[64]byte](0, reuse.WithClock(mock))
	get := func(key string) weak.Pointer[[64]byte] {
		v, _ := c.Get(t.Context(), reuse.Key{key}, func(context.Context) (*[64]byte, time.Time, error) {
			return new([64]byte), mock.Now().Add(life), nil
		})
		return weak.Make(v)
	}
	spent := get("a")
	mock.Add(2 * life)
	live := get("b")
	runtime.GC()
	assert.Nil(t, spent.Value())
	assert.NotNil(t, live.Value())
	runtime.KeepAlive(c)
}

func TestAHitAllocatesNothing(t *testing.T) {
	o := newOffice()
	o.ticket("acme", "viewer", "episode")
	assert.Zero(t, testing.AllocsPerRun(100, func() { o.ticket("acme", "viewer", "episode") }))
}

func TestAMistakeInSetUpPanicsWithItsName(t *testing.T) {
	for name, mistake := range map[string]func(){
		"New(-1s)":         func() { reuse.New[int](-time.Second) },
		"WithMaxValues(0)": func() { reuse.WithMaxValues(0) },
		"WithClock(nil)":   func() { reuse.WithClock(nil) },
		"WithLogger(nil)":  func() { reuse.WithLogger(nil) },
		"WithStore(nil)":   func() { reuse.WithStore(nil, "tickets") },
	} {
		func() {
			defer func() { assert.Contains(t, fmt.Sprint(recover()), "reuse: "+name+": ") }()
			mistake()
		}()
	}
}
