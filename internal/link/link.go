// Package link carries jobs to a shared store, for all the limiters and caches that use it.
//
// A [Job] is one atomic change to some keys. Jobs that wait at the same moment travel
// together, as a trip. A trip is sent again if its connection breaks, and leaves a marker in
// the store so that it never takes effect twice. The link also decides when a node of the
// store is down, and when it is back. It does not know what the values mean.
package link

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// A Store is ratelimit.Store, which documents it.
type Store interface {
	Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []Write) error
	Settings() Settings
}

// Write is ratelimit.Write.
type Write = struct {
	Index int
	Value []byte
	TTL   time.Duration
}

// Settings is ratelimit.StoreSettings.
type Settings = struct {
	Prefix   string
	Secret   []byte
	Timeout  time.Duration
	Parallel int
	Node     func(group string) string
}

// A RunScript runs a store's script once for each list of keys, with its argument, and
// returns a reply or an error for each. Unless an error is about the connection, its run
// has changed nothing.
type RunScript = func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error)

// A Script is a way to carry out some jobs in one round trip, inside the store.
type Script interface {
	// Version names what the store's script must do.
	Version() int

	// Encode returns the argument of a run for jobs, whose keys are the first count of the
	// run's. The next is the trip's marker, unless seq is 0. It lasts for life, and holds
	// the reply, which starts with seq.
	Encode(seq int64, life time.Duration, count int, jobs []*Job) []byte

	// Decode gives jobs their results from a reply, and returns those that the script left out.
	// They are sent again, through Update if Decode has cleared their Scripted.
	Decode(reply []byte, count int, jobs []*Job) (skipped []*Job, err error)
}

var (
	// ErrNotTogether is ratelimit.ErrNotTogether.
	ErrNotTogether = errors.New("ratelimit: the store cannot change these keys together")

	// ErrBusy is ratelimit.ErrBusy. It also ends a job that has waited too long in its lane.
	ErrBusy = errors.New("too many calls are waiting for it")
)

const (
	defaultTimeout = 500 * time.Millisecond

	// setUpTime is how long a new connection may take, on top of the timeout.
	setUpTime = 2 * time.Second

	// maxQueueTime is the longest that a job waits for a trip while the store answers.
	maxQueueTime = 2 * time.Second
)

// A Link is the connection to one store. Get it with [To].
type Link struct {
	Names
	store   Store
	nodeOf  func(group string) string
	timeout time.Duration
	lanes   uint32 // for Update, of each node

	script    Script
	runScript RunScript // nil if the store has no script of that version

	cause  atomic.Pointer[error] // of the outage of some node, or nil
	owners sync.Map              // see Own

	mu           sync.Mutex // guards what follows, and all that the nodes hold
	nodes        map[string]*node
	attempts     map[*attempt]struct{} // under way
	watch        watch
	usedAt       time.Duration // when the last job came, on the watch
	scriptFailed bool          // a reply made no sense, so the script is used no more
	listeners    []weak.Pointer[Listener]
}

// A Listener is told of outages. A link keeps it alive only while it is waiting.
type Listener struct {
	// Changed is called, on another goroutine, after a node has gone down or come back, or
	// the cause of its outage has changed.
	Changed func()

	// Waiting reports whether the listener has something to send once the store is back.
	// It must be quick, and must not call the link.
	Waiting func() bool
}

var links struct {
	sync.Mutex
	byStore map[Store]weak.Pointer[Link]
}

// To returns the link to store. All who use one store share its link, and so learn of an
// outage together.
func To(store Store) *Link {
	if !reflect.ValueOf(store).Comparable() {
		return newLink(store)
	}
	links.Lock()
	defer links.Unlock()
	l := links.byStore[store].Value()
	if l == nil {
		if links.byStore == nil {
			links.byStore = map[Store]weak.Pointer[Link]{}
		}
		l = newLink(store)
		links.byStore[store] = weak.Make(l)
		runtime.AddCleanup(l, forget, store)
	}
	return l
}

func forget(store Store) {
	links.Lock()
	defer links.Unlock()
	if links.byStore[store].Value() == nil {
		delete(links.byStore, store)
	}
}

func newLink(store Store) *Link {
	s := store.Settings()
	l := &Link{
		Names: newNames(s.Prefix, s.Secret), store: store, nodeOf: s.Node, timeout: cmp.Or(max(s.Timeout, 0), defaultTimeout),
		lanes: uint32(cmp.Or(min(max(s.Parallel, 0), updateLanes), updateLanes)),
		nodes: map[string]*node{}, attempts: map[*attempt]struct{}{},
	}
	if l.nodeOf == nil {
		l.nodeOf = func(string) string { return "" }
	}
	return l
}

// UseScript sends the jobs that are marked for it through script, if the store has its version.
func (l *Link) UseScript(script Script) {
	store, ok := l.store.(interface{ CountScript(version int) RunScript })
	l.mu.Lock()
	defer l.mu.Unlock()
	if ok && l.script == nil {
		l.script, l.runScript = script, store.CountScript(script.Version())
	}
}

// Listen adds a listener.
func (l *Link) Listen(listener *Listener) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listeners = append(l.liveListeners(), weak.Make(listener))
}

// Own notes that some user of the link keeps keys under owner.
func (l *Link) Own(owner string) { l.owners.Store(owner, true) }

// IsOwned reports whether [Link.Own] was called for owner.
func (l *Link) IsOwned(owner string) bool {
	_, owned := l.owners.Load(owner)
	return owned
}

// Outage returns why some or all of the store is taken to be down, or nil.
func (l *Link) Outage() error {
	if err := l.cause.Load(); err != nil {
		return *err
	}
	return nil
}

// Together reports whether one job can change all of keys.
func (l *Link) Together(keys []string) bool {
	group := l.Group(keys[0])
	for _, key := range keys[1:] {
		if l.Group(key) != group {
			return l.nodeOf(group) == ""
		}
	}
	return true
}

// IsDown reports whether a job for key would fail at once.
func (l *Link) IsDown(key string) bool {
	if l.Outage() == nil {
		return false
	}
	name := l.nodeOf(l.Group(key))
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.nodes[name] != nil && l.nodes[name].refusing
}

// Start sends jobs on their way. Each then needs a call of [Link.Wait].
func (l *Link) Start(jobs ...*Job) {
	for _, j := range jobs {
		if j.node = l.nodeOf(l.Group(j.Keys[0])); j.done == nil {
			j.done = make(chan struct{}, 1)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range jobs {
		l.enqueue(j)
	}
}

// Wait returns once j has been carried out or has failed. If ctx ends first, j may still be
// carried out, and the link goes on using it.
//
// Any error but ctx's, [ErrBusy] and [ErrNotTogether] is the cause of an outage.
func (l *Link) Wait(ctx context.Context, j *Job) error {
	for {
		if done := ctx.Done(); done == nil {
			<-j.done
		} else {
			select {
			case <-j.done:
			case <-done:
				if len(j.done) == 0 {
					j.cancelled.Store(true)
					return ctx.Err()
				}
				<-j.done
			}
		}
		switch {
		case j.err == nil || !errors.Is(j.err, ErrNotTogether) || j.Alone || !l.Together(j.Keys):
			return j.err
		case j.node != l.nodeOf(l.Group(j.Keys[0])): // the store has only now learnt that it has several nodes
		case len(j.Keys) == 1:
			j.Alone = true
		default:
			return j.err
		}
		j.err = nil
		l.Start(j)
	}
}

// A Job is one atomic change to some keys, which must be [Link.Together].
type Job struct {
	Keys []string
	Task Task

	// Scripted says that the link's script knows the task.
	Scripted bool

	// Alone sends a job with one key in an Update of its own, with no marker. One that has written
	// cannot be sent again, so this is for reads, and the last resort after [ErrNotTogether].
	Alone bool

	// Chore says that the job is on keys which all servers use. It gets a lane apart from the
	// calls, so that none of those waits for such a key.
	Chore bool

	// These are set once the job is done.
	Waited bool   // it did not fail at once
	Doubt  *Doubt // it failed, but may have taken effect

	node       string
	slots      []int // the place of each key among those of its trip
	priority   priority
	queuedAt   time.Duration
	cancelled  atomic.Bool
	stillInUse bool // see Recycle
	done       chan struct{}
	err        error
}

func (j *Job) finish(err error) {
	j.err = err
	j.done <- struct{}{}
}

// Recycle makes a job whose wait has ended without an error ready for another use. It reports
// false instead if an attempt that was given up on may still be using its task.
func (j *Job) Recycle() bool {
	if j.stillInUse {
		return false
	}
	*j = Job{done: j.done}
	return true
}

// Slot returns the place of the job's key i among the keys of its trip.
func (j *Job) Slot(i int) int { return j.slots[i] }

// A Task is what a job does to its keys.
type Task interface {
	// Change reads and writes values at the store's time, in Unix nanoseconds. It may be
	// called several times, also at once, so it must change nothing else. It returns what to
	// call if this is the run that takes effect, or nil.
	Change(now int64, values Values) (keep func())
}

// TaskFunc makes a function a Task.
type TaskFunc func(now int64, values Values) (keep func())

// Change calls f.
func (f TaskFunc) Change(now int64, values Values) func() { return f(now, values) }

// A Sheet holds the values of a trip's keys while its jobs change them in turn.
type Sheet struct {
	Values [][]byte
	TTLs   []time.Duration // 0 for a key that no job has written
}

// For returns the part of s that belongs to j.
func (s *Sheet) For(j *Job) Values { return Values{s, j.slots} }

// Values are those of one job's keys, by their index in the job.
type Values struct {
	sheet *Sheet
	slots []int
}

// Len returns how many keys the job has.
func (v Values) Len() int { return len(v.slots) }

// Get returns the value of key i, which is empty if there is none. The caller must not modify it.
func (v Values) Get(i int) []byte { return v.sheet.Values[v.slots[i]] }

// Set stores value under key i for a time above 0.
func (v Values) Set(i int, value []byte, ttl time.Duration) {
	v.sheet.Values[v.slots[i]], v.sheet.TTLs[v.slots[i]] = value, ttl
}
