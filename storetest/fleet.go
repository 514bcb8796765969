package storetest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/reuse"
)

const fleetSize, callers = 4, 25

func limitersShare(s *subject) error {
	const limit = 30
	var wg sync.WaitGroup
	var passed atomic.Int64
	errs := make([]error, fleetSize*callers)
	var left func() (ratelimit.Decision, error)
	for server := range fleetSize {
		l := ratelimit.New(ratelimit.WithStore(s.connect()), ratelimit.WithFailClosed())
		narrow := l.Bucket(s.id+" narrow", ratelimit.PerHour(1).WithBurst(limit)).For("app")
		wide := l.Bucket(s.id+" wide", ratelimit.PerHour(1).WithBurst(200)).For("app", "user")
		left = func() (ratelimit.Decision, error) { return l.Peek(s.ctx, wide) }
		for caller := range callers {
			wg.Go(func() {
				d, err := l.Take(s.ctx, wide, narrow)
				if errs[server*callers+caller] = err; d.Allowed {
					passed.Add(1)
				}
			})
		}
	}
	wg.Wait()
	d, err := left()
	if err = errors.Join(append(errs, err)...); err == nil && (passed.Load() != limit || d.Remaining != 200-limit) {
		return fmt.Errorf("%d calls passed a limit of %d, and another bucket of their chain was charged %d", passed.Load(), limit, 200-d.Remaining)
	}
	return err
}

func cachesShare(s *subject) error {
	var wg sync.WaitGroup
	var issued atomic.Int64
	issue := func(ctx context.Context) (int64, time.Time, error) {
		return issued.Add(1), time.Now().Add(time.Minute), ctx.Err()
	}
	for range fleetSize {
		cache := reuse.New[int64](0, reuse.WithStore(s.connect(), s.id))
		for caller := range callers {
			wg.Go(func() { _, _ = cache.Get(s.ctx, reuse.Key{strconv.Itoa(caller)}, issue) })
		}
	}
	wg.Wait()
	if issued.Load() != callers {
		return fmt.Errorf("%d values were issued for %d keys", issued.Load(), callers)
	}
	return nil
}
