package ratelimit

import (
	"slices"
	"sync"
	"time"
)

// maxAlerts is the most alerts that wait for a slow hook.
const maxAlerts = 1024

// WithAlert calls alert when a key reaches its ceiling, which is when a draw is
// refused as [Exhausted] or [Shed]: once per bucket, key and interval, however
// many calls are refused. Each process alerts for itself.
//
// Alerts are made one at a time, on another goroutine, so a slow hook never holds
// up a request. While 1,024 are waiting, a key alerts at a later refusal instead.
func WithAlert(interval time.Duration, alert func(Event)) Option {
	need(alert != nil, "WithAlert: pass a function, or leave the option out")
	need(Per(1, interval).validate() == nil, "WithAlert(%v): write an interval from 1ms to 366 days", interval)
	return func(l *Limiter) {
		a := &alerter{limiter: l, alert: alert}
		// Made on first use, when the options after this one have been applied too.
		a.due = sync.OnceValue(func() *Bucket {
			own := New(WithMaxKeys(l.maxKeys), WithLogger(l.log()))
			own.clock.Injected = l.clock.Injected
			return own.Bucket("alerts", Per(1, interval))
		})
		WithObserver(a.observe)(l)
	}
}

type alerter struct {
	limiter *Limiter
	alert   func(Event)
	due     func() *Bucket // admits a key once an interval

	mu      sync.Mutex
	waiting []Event // a goroutine runs while there are any, and is on the first
}

func (a *alerter) observe(e Event) {
	if e.Kind != EventRefused || e.Reason == NeverFits {
		return
	}
	key := storeKey(e.key, e.joined)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) < maxAlerts && a.due().Allow(key.First, key.Rest, e.Bucket.name) {
		if a.waiting = append(a.waiting, e); len(a.waiting) == 1 {
			go a.deliver(e)
		}
	}
}

func (a *alerter) deliver(e Event) {
	for more := true; more; {
		a.call(e)
		a.mu.Lock()
		a.waiting = slices.Delete(a.waiting, 0, 1)
		if more = len(a.waiting) > 0; more {
			e = a.waiting[0]
		}
		a.mu.Unlock()
	}
}

// call keeps a hook's panic from ending the process, as net/http does a handler's.
func (a *alerter) call(e Event) {
	defer func() {
		if p := recover(); p != nil {
			a.limiter.log().Error("ratelimit: the alert hook panicked", "bucket", e.Bucket.name, "panic", p)
		}
	}()
	a.alert(e)
}
