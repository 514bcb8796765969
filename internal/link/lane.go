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

	// spareWorkers of those are normally left free, so that a job for a distant store seldom has to
	// wait a whole round trip for a worker.
	spareWorkers = 3

	// A node that answers within nearby gets only nearWorkers, because fewer and larger trips are
	// then faster.
	nearby, nearWorkers = time.Millisecond, 2

	// updateLanes is the most Update calls that are under way to one node. Jobs for the same
	// key mostly share a lane, where they travel together instead of conflicting.
	updateLanes = 4

	// A trip takes no more jobs once it has enough keys. That number varies between these two.
	minTripKeys, maxTripKeys = 16, 256

	// fairFrom is the number of waiting keys at which a lane starts to serve groups fairly, instead
	// of in order of arrival.
	fairFrom = maxTripKeys
)

// A lane holds jobs that are waiting for one node, and counts the workers that send them.
type lane struct {
	node     *node
	scripted bool

	jobs    jobHeap
	waiting int // the number of keys in jobs
	inTrips int // the number of keys in trips that are under way

	// When many jobs are waiting, the lane serves them in rounds. Each key that a group adds moves
	// that group's next job one round later. So a flood on one group delays only that group.
	round   int64
	rounds  map[string]int64 // the next round of each group
	arrived int64

	mostKeys int // the size of a trip through Update; it shrinks when one takes too long

	workers int
	idle    int       // those of the workers that are about to take a trip
	markers []*marker // that no trip is using
}

// A priority orders the jobs of a lane. The lowest is sent first.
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

// addWorkerIfNeeded starts a worker if jobs are waiting and no worker is about to take them.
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

// work is a worker. It sends trips until the lane is empty, or until one of its trips fails or is
// given up on.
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

// nextTrip takes the first jobs out of the lane, as a trip. It returns nil if there are none.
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

// drop fails the waiting jobs that arrived before the given time.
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
