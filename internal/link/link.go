// Package link carries changes to a shared store, for all the limiters and caches that use that
// store. It batches and retries them, and decides when the store is down and when it is back. It
// does not know what the values mean.
//
// Start reading at [Link.Start] and [Link.Wait], and then follow Link.enqueue, Link.work and
// Link.send. In this package "key" means a store key, which is a name in the store; see [Names].
//
//   - A job ([Job]) is one atomic change to some keys. Its [Task] computes the change.
//   - A group is the keys that are sure to be on the same node, because they have the same text in
//     braces.
//   - A node is a part of the store that goes down as a whole.
//   - A lane holds the jobs that are waiting for one node. Its workers are the goroutines that send
//     them.
//   - A trip is a batch of jobs that a worker sends together. A part is the jobs of a trip that the
//     store changes atomically, and an attempt is one try at sending a trip.
//   - A marker is a key that a trip writes along with its changes, so that the trip never takes
//     effect twice.
//   - A doubt ([Doubt]) stands for jobs that were sent and got no answer. Their marker can later
//     tell whether they took effect.
//   - A probe is a test write to a node that is down.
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

// A RunScript runs a store's script once for each list of keys, with the matching argument. It
// returns a reply or an error for each run. A run that fails has changed nothing, unless the error
// is a broken connection.
type RunScript = func(ctx context.Context, keys [][]string, args [][]byte) ([]string, []error)

// A Script is a way to carry out some jobs in one round trip, inside the store.
type Script interface {
	// Version returns the version of the script that the store must have.
	Version() int

	// Encode returns the script's argument for jobs. Their keys are the first count keys of the
	// run. Unless seq is 0, the next key is the trip's marker. The script stores its reply there
	// for the given life, and the reply starts with seq.
	Encode(seq int64, life time.Duration, count int, jobs []*Job) []byte

	// Decode gives jobs their results from a reply, and returns the jobs that the script skipped.
	// The link sends those again, through Update if Decode has cleared their Scripted field.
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

	// setUpTime is how long a new connection may take, on top of the timeout. ratelimit.Connecting
	// documents it, and redisstore and sqlstore rely on the same value.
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
	lanes   uint32 // how many lanes for Update each node uses

	script    Script
	runScript RunScript // nil if the store has no script of that version

	cause  atomic.Pointer[error] // why some node is down, or nil
	owners sync.Map              // see Own

	mu           sync.Mutex // guards what follows, and all that the nodes hold
	nodes        map[string]*node
	attempts     map[*attempt]struct{} // under way
	watch        stopwatch
	usedAt       time.Duration // when the last job came, on the stopwatch
	scriptFailed bool          // a reply made no sense, so the script is used no more
	listeners    []weak.Pointer[Listener]
}

// A Listener is told of outages. The link holds it weakly, and keeps it from being collected only
// while Waiting returns true during an outage.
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

// To returns the link to store. All users of one store get the same link, and so learn of an outage
// together.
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

// UseScript makes the link send Scripted jobs through script, if the store has that version of it.
//
// The method CountScript is matched by name, and redisstore is released as a separate module. So
// neither its name nor its signature may change.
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

// Start adds jobs to their lanes, and does not wait. The caller must then call [Link.Wait] for
// each.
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

// Wait returns once j has been carried out or has failed. If ctx ends first, j may still be carried
// out, and the link goes on using it.
//
// An error other than that of ctx, [ErrBusy] or [ErrNotTogether] means that the job's node is down.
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
