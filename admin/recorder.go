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

	// sharePause is how long after a call its count is written to the store.
	sharePause = 2 * time.Second
)

// A history is what each bucket has done on one server, by the bucket's name. Its JSON is what the store holds.
type history map[string][]minute

// A minute is what one bucket did in a minute of the clock.
type minute struct {
	Unix     int64     `json:"minute"` // minutes since 1970
	Admitted int64     `json:"admitted"`
	Refused  int64     `json:"refused"`
	Keys     []refusal `json:"keys,omitempty"`
}

func minuteOf(t time.Time) int64 { return t.Unix() / 60 }

// A recorder counts the decisions of one limiter.
type recorder struct {
	limiter *ratelimit.Limiter
	listed  []*ratelimit.Bucket
	board   *board // nil without a store

	tallies atomic.Pointer[map[*ratelimit.Bucket]*tally] // replaced under mu, never changed
	waiting atomic.Bool                                  // a timer will book and share the counts
	outage  atomic.Pointer[error]                        // nil while the store is up

	mu      sync.Mutex // guards each tally's minutes
	sharing sync.Mutex // held while the history is written
}

// A tally is the counts of one bucket.
type tally struct {
	admitted, refused atomic.Int64 // that are in no minute yet
	keys              *sketch      // of the last minute; nil unless the bucket is listed
	minutes           []minute
}

func newRecorder(l *ratelimit.Limiter, listed []*ratelimit.Bucket) *recorder {
	r := &recorder{limiter: l, listed: listed, board: newBoard(l.Store())}
	r.tallies.Store(&map[*ratelimit.Bucket]*tally{})
	l.Observe(func(e ratelimit.Event) { r.observe(&e) })
	return r
}

// isListed reports whether the program lets the page show the keys of b.
func (r *recorder) isListed(b *ratelimit.Bucket) bool { return slices.Contains(r.listed, b) }

func (r *recorder) observe(e *ratelimit.Event) {
	switch e.Kind {
	case ratelimit.EventAdmitted:
		r.tallyOf(e.Bucket).admitted.Add(1)
	case ratelimit.EventRefused:
		t := r.tallyOf(e.Bucket)
		if t.refused.Add(1); t.keys != nil {
			t.keys.add(e)
		}
	case ratelimit.EventStoreDown:
		r.outage.Store(new(e.Err))
		return
	case ratelimit.EventStoreUp: // what could not be shared meanwhile can be now
		r.outage.Store(nil)
	default:
		return
	}
	if !r.waiting.Load() && r.waiting.CompareAndSwap(false, true) {
		time.AfterFunc(sharePause, r.share)
	}
}

func (r *recorder) tallyOf(b *ratelimit.Bucket) *tally {
	if t := (*r.tallies.Load())[b]; t != nil {
		return t
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	all := maps.Clone(*r.tallies.Load())
	if all[b] == nil {
		if all[b] = new(tally); r.isListed(b) {
			all[b].keys = new(sketch)
		}
		r.tallies.Store(&all)
	}
	return all[b]
}

// share writes the history to the store. After an error it is written with the next calls.
func (r *recorder) share() {
	r.waiting.Store(false)
	if h := r.history(); r.board != nil && r.sharing.TryLock() {
		defer r.sharing.Unlock()
		_ = r.board.post(h)
	}
}

// history books the latest counts in the current minute, and returns a copy of the recent minutes.
func (r *recorder) history() history {
	now, h := minuteOf(r.limiter.Now()), history{}
	r.mu.Lock()
	defer r.mu.Unlock()
	for b, t := range *r.tallies.Load() {
		if t.book(now); len(t.minutes) > 0 {
			h[b.Name()] = slices.Clone(t.minutes)
		}
	}
	return h
}

func (t *tally) book(now int64) {
	t.minutes = slices.DeleteFunc(t.minutes, func(m minute) bool { return m.Unix <= now-recentMinutes || m.Unix > now+1 })
	admitted, refused := t.admitted.Swap(0), t.refused.Swap(0)
	if admitted+refused == 0 {
		return
	}
	begins := len(t.minutes) == 0 || t.minutes[len(t.minutes)-1].Unix < now
	if begins {
		t.minutes = append(t.minutes, minute{Unix: now})
	}
	m := &t.minutes[len(t.minutes)-1]
	if m.Admitted, m.Refused = m.Admitted+admitted, m.Refused+refused; t.keys != nil {
		m.Keys = t.keys.book(begins)
	}
}
