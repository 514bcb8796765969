package link

import (
	"container/heap"
	"hash/crc32"
	"runtime"
	"time"
)

const (
	// scriptWorkers is the most script trips that are under way to one node. A go-redis
	// client has at least 10 connections, and the application needs some too.
	scriptWorkers = 8

	// spareWorkers of those are kept free, so that a job for a far store seldom waits a round trip for one.
	spareWorkers = 3

	// To a node that answers within nearby, fewer and larger trips carry more.
	nearby, nearWorkers = time.Millisecond, 2

	// updateLanes is the most Update calls that are under way to one node. Jobs for the same
	// key mostly share a lane, where they travel together instead of conflicting.
	updateLanes = 4

	// A trip takes no further job once it has a number of keys between these two.
	minTripKeys, maxTripKeys = 16, 256

	// fairFrom is the number of waiting keys from which callers take turns.
	fairFrom = maxTripKeys
)

// A lane is a queue of jobs for one node, and the goroutines that send them.
type lane struct {
	node     *node
	scripted bool

	jobs    jobHeap
	waiting int // keys in the queue
	inTrips int // keys in trips

	// Under a backlog, callers take turns. A job's round is how many keys its busiest
	// group has had queued before it, so a flood waits behind itself.
	round   int64
	rounds  map[string]int64 // the next round of each group
	arrived int64

	mostKeys int // of a trip through Update; it shrinks when one takes too long

	workers int
	idle    int       // those of the workers that are about to take a trip
	markers []*marker // that no trip is using
}

// A turn is a job's place in its lane.
type priority struct{ round, arrived int64 }

type jobHeap []*Job

func (h jobHeap) Len() int      { return len(h) }
func (h jobHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *jobHeap) Push(j any)   { *h = append(*h, j.(*Job)) }

func (h jobHeap) Less(i, j int) bool {
	a, b := h[i].priority, h[j].priority
	return a.round < b.round || a.round == b.round && a.arrived < b.arrived
}

func (h *jobHeap) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}

// enqueue puts j in its lane, or fails it if its node is down. The caller holds l.mu.
func (l *Link) enqueue(j *Job) {
	n := l.node(j.node)
	if l.usedAt = l.watch.elapsed; l.Outage() != nil {
		for _, other := range l.nodes { // after a failover, no job goes to the old node
			l.startProbing(other)
		}
	}
	if n.refusing {
		j.finish(n.err)
		return
	}
	ln := &n.script
	if j.Chore {
		ln = &n.chores
	} else if !j.Scripted || l.runScript == nil || l.scriptFailed {
		ln = &n.updates[crc32.ChecksumIEEE([]byte(l.Group(j.Keys[0])))%l.lanes]
	}
	ln.arrived++
	j.Waited, j.queuedAt, j.priority = true, l.watch.elapsed, priority{ln.round, ln.arrived}
	if ln.waiting >= fairFrom || ln.rounds != nil {
		j.priority.round = l.nextRound(ln, j)
	}
	heap.Push(&ln.jobs, j)
	ln.waiting += len(j.Keys)
	l.addWorkerIfNeeded(ln)
}

func (l *Link) nextRound(ln *lane, j *Job) int64 {
	if ln.rounds == nil {
		ln.rounds = map[string]int64{}
	}
	round := ln.round
	for _, key := range j.Keys {
		round = max(round, ln.rounds[l.Group(key)])
	}
	for _, key := range j.Keys {
		group := l.Group(key)
		ln.rounds[group] = max(ln.rounds[group], ln.round) + 1
	}
	return round
}

// staff starts a worker if jobs are waiting and none is about to take them.
func (l *Link) addWorkerIfNeeded(ln *lane) {
	if ln.waiting > 0 && ln.idle == 0 && ln.workers < ln.mostWorkers() {
		ln.workers++
		ln.idle++
		go l.work(ln)
	}
}

func (ln *lane) mostWorkers() int {
	switch {
	case !ln.scripted:
		return 1
	case ln.node.roundTrip < nearby:
		return nearWorkers
	}
	return scriptWorkers
}

// work sends trips until the lane is empty, or one of them is given up.
func (l *Link) work(ln *lane) {
	for {
		runtime.Gosched() // lets the callers that are ready to run join the trip
		l.mu.Lock()
		ln.idle--
		var t *trip
		if ln.workers <= ln.mostWorkers() {
			t = l.nextTrip(ln)
		}
		if t == nil {
			ln.workers--
			l.mu.Unlock()
			return
		}
		l.addWorkerIfNeeded(ln)
		l.mu.Unlock()
		if t.pack(l); !l.send(t) {
			return
		}
	}
}

// nextTrip takes the first jobs out of the queue. It returns nil if there are none.
func (l *Link) nextTrip(ln *lane) *trip {
	most := ln.mostKeys
	if ln.scripted {
		// With several trips under way, the store works on one while this process works on another.
		trips := max(ln.mostWorkers()-spareWorkers, nearWorkers)
		most = min(max((ln.waiting+ln.inTrips)/trips+1, minTripKeys), maxTripKeys)
	}
	var t *trip
	for len(ln.jobs) > 0 && (t == nil || t.keys < most) {
		j := heap.Pop(&ln.jobs).(*Job)
		if ln.waiting, ln.round = ln.waiting-len(j.Keys), max(ln.round, j.priority.round); j.cancelled.Load() {
			continue
		}
		if t == nil {
			t = &trip{lane: ln, marker: ln.takeMarker(), jobs: make([]*Job, 0, min(len(ln.jobs)+1, most))}
		}
		t.jobs, t.keys = append(t.jobs, j), t.keys+len(j.Keys)
	}
	if len(ln.jobs) == 0 {
		ln.rounds = nil
	}
	if t != nil {
		ln.inTrips += t.keys
	}
	return t
}

// drop fails the queued jobs that have waited since before the given time.
func (ln *lane) drop(before time.Duration, err error) {
	kept := ln.jobs[:0]
	for _, j := range ln.jobs {
		if j.queuedAt >= before {
			kept = append(kept, j)
			continue
		}
		ln.waiting -= len(j.Keys)
		j.finish(err)
	}
	if len(kept) < len(ln.jobs) {
		clear(ln.jobs[len(kept):])
		ln.jobs = kept
		heap.Init(&ln.jobs)
	}
}
