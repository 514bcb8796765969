package ratelimit

import (
	"slices"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit/internal/key"
)

// WithAlert calls alert when a key runs out, which is when a draw is refused as [Exhausted], [Shed] or
// [LockedOut]. It calls alert once in each interval for each bucket, key and reason, however many
// calls are refused. Each process alerts for itself.
//
// Alerts are made one at a time, on another goroutine, so a slow hook never holds
// up a request. The event's context is not cancelled when its request ends. If 1,024
// alerts are already waiting, a new one is put off until the key's next refusal.
func WithAlert(interval time.Duration, alert func(Event)) Option {
	need(alert != nil, "WithAlert: pass a function, or leave the option out")
	need(Per(1, interval).validate() == nil, "WithAlert(%v): write an interval from 1ms to 366 days", interval)
	return func(s *settings) { s.alerts = append(s.alerts, alertHook{interval, alert}) }
}

type alertHook struct {
	interval time.Duration
	alert    func(Event)
}

// maxAlerts is the most alerts that wait for a slow hook.
const maxAlerts = 1024

// An alerter is the observer that calls one hook.
type alerter struct {
	limiter *Limiter
	alert   func(Event)
	due     *Bucket // admits each alert once an interval

	mu      sync.Mutex
	waiting []Event // while there are any, a goroutine is delivering the first
}

func newAlerter(l *Limiter, hook alertHook) *alerter {
	own := New(func(s *settings) { s.clock, s.maxKeys, s.logger = l.clock, l.maxKeys, l.logger })
	return &alerter{limiter: l, alert: hook.alert, due: own.Bucket("alerts", Per(1, hook.interval))}
}

func (a *alerter) observe(e Event) {
	if e.Kind != EventRefused || e.Reason == NeverFits {
		return
	}
	k := key.Of(e.key, e.joined)
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.waiting) < maxAlerts && a.due.Allow(k.First, k.Rest, e.Bucket.Name(), e.Reason.String()) {
		e.ctx = uncancelled(e.ctx)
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

// call keeps a hook's panic from ending the process, as net/http does for a handler.
func (a *alerter) call(e Event) {
	defer func() {
		if p := recover(); p != nil {
			a.limiter.Logger().Error("ratelimit: the alert hook panicked", "bucket", e.Bucket.Name(), "panic", p)
		}
	}()
	a.alert(e)
}
