package admin

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit"
)

const (
	// recentMinutes is how many minutes are kept, the current one among them.
	recentMinutes = 15

	// publishDelay is how long a server collects counts before it writes them to the store.
	publishDelay = 2 * time.Second
)

// A history is what each bucket has done on one server, by the bucket's name. Its JSON is what the store holds.
type history map[string][]minute

// A minute is what one bucket did in a minute of the clock.
type minute struct {
	Unix     int64      `json:"minute"` // minutes since 1970
	Admitted int64      `json:"admitted"`
	Refused  int64      `json:"refused"`
	Keys     []keyCount `json:"keys,omitempty"`
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// A recorder counts the decisions of one limiter.
type recorder struct {
	limiter *ratelimit.Limiter
	listed  []*ratelimit.Bucket
	board   *board // nil without a store

	counts   atomic.Pointer[map[*ratelimit.Bucket]*bucketCounts] // copy on write, under mu
	timerSet atomic.Bool                                         // a timer is about to call publish
	outage   atomic.Pointer[error]                               // nil while the store is up

	mu         sync.Mutex // guards the minutes of every bucket
	publishing sync.Mutex // held while the history is written to the store
}

// bucketCounts holds what one bucket has done on this server.
type bucketCounts struct {
	admitted, refused atomic.Int64 // since the last flush
	keys              *sketch      // the latest minute's refused keys; nil unless the bucket is listed
	minutes           []minute
}

func newRecorder(l *ratelimit.Limiter, listed []*ratelimit.Bucket) *recorder {
	r := &recorder{limiter: l, listed: listed, board: newBoard(l.Store())}
	r.counts.Store(&map[*ratelimit.Bucket]*bucketCounts{})
	l.Observe(func(e ratelimit.Event) { r.observe(&e) })
	return r
}

// isListed reports whether the program lets the page show the keys of b.
func (r *recorder) isListed(b *ratelimit.Bucket) bool { return slices.Contains(r.listed, b) }

func (r *recorder) observe(e *ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventAdmitted:
		r.countsOf(e.Bucket).admitted.Add(1)
	case ratelimit.EventRefused:
		c := r.countsOf(e.Bucket)
		if c.refused.Add(1); c.keys != nil {
			c.keys.add(e)
		}
	case ratelimit.EventStoreDown:
		r.outage.Store(new(e.Err))
		return
	case ratelimit.EventStoreUp: // go on to publish what was counted during the outage
		r.outage.Store(nil)
	default:
		return
	}
	if !r.timerSet.Load() && r.timerSet.CompareAndSwap(false, true) {
		time.AfterFunc(publishDelay, r.publish)
	}
}

func (r *recorder) countsOf(b *ratelimit.Bucket) *bucketCounts {
	if c := (*r.counts.Load())[b]; c != nil {
		return c
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	all := maps.Clone(*r.counts.Load())
	if all[b] == nil {
		if all[b] = new(bucketCounts); r.isListed(b) {
			all[b].keys = new(sketch)
		}
		r.counts.Store(&all)
	}
	return all[b]
}

// publish writes this server's history to the store. If that fails, the next decision schedules another attempt.
func (r *recorder) publish() {
	r.timerSet.Store(false)
	if h := r.history(); r.board != nil && r.publishing.TryLock() {
		defer r.publishing.Unlock()
		_ = r.board.publish(h)
	}
}

// history flushes the counts of every bucket, and returns a copy of the recent minutes.
func (r *recorder) history() history {
	now, h := minuteOf(r.limiter.Now()), history{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for b, c := range *r.counts.Load() {
		if c.flush(now); len(c.minutes) > 0 {
			h[b.Name()] = slices.Clone(c.minutes)
		}
	}
	return h
}

// flush moves the latest counts into the minute now, and drops the minutes that are no longer recent.
// The caller holds recorder.mu.
func (c *bucketCounts) flush(now int64) {
	c.minutes = slices.DeleteFunc(c.minutes, func(m minute) bool { return m.Unix <= now-recentMinutes || m.Unix > now+1 })
	admitted, refused := c.admitted.Swap(0), c.refused.Swap(0)
	if admitted+refused == 0 {
		return
	}
	newMinute := len(c.minutes) == 0 || c.minutes[len(c.minutes)-1].Unix < now
	if newMinute {
		c.minutes = append(c.minutes, minute{Unix: now})
	}
	m := &c.minutes[len(c.minutes)-1]
	if m.Admitted, m.Refused = m.Admitted+admitted, m.Refused+refused; c.keys != nil {
		m.Keys = c.keys.flush(newMinute)
	}
}
