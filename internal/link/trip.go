package link

import (
	"errors"
	"slices"
	"time"
)

// A trip is a batch of jobs that are sent to one node together.
type trip struct {
	lane   *lane
	jobs   []*Job
	keys   int
	marker *marker
	parts  []*part // that are not done

	began    time.Time     // by the system's clock
	since    time.Duration // when the first attempt began or a part was last done, on the stopwatch
	attempts int
	resent   bool // it was sent again after an attempt that had no answer
	failures int  // attempts that failed on a new connection, or that the store answered with an error
}

// A part is the jobs of a trip that the store changes atomically. On an unsharded store that is all
// of them, and otherwise those of one group. A job that is Alone is a part by itself.
type part struct {
	jobs  []*Job
	keys  []string // those of the jobs, each once, and then the marker's
	count int      // how many of keys belong to the jobs
	seq   int64    // the sequence number for the marker, or 0 if there is no marker
	arg   []byte   // for the script

	// These are guarded by the link's lock.
	runs  [][]func() // for Update: the keep functions from each run of the tasks
	doubt bool       // an attempt may have taken effect
}

// A result is what one attempt brought for a part.
type result struct {
	err   error
	reply string // of the script
	run   int    // the index in part.runs of the run that took effect
}

// pack divides the jobs of t into parts.
func (t *trip) pack(l *Link) {
	t.began = time.Now()
	byGroup := map[string]*part{}
	for _, j := range t.jobs {
		var group string
		if t.lane.node.name != "" {
			group = l.Group(j.Keys[0])
		}
		p := byGroup[group]
		if p == nil || j.Alone {
			p = new(part)
			if t.parts = append(t.parts, p); !j.Alone {
				byGroup[group] = p
			}
		}
		p.jobs = append(p.jobs, j)
	}
	for _, p := range t.parts {
		p.listKeys()
		if !p.jobs[0].Alone {
			p.seq, p.keys = t.marker.seq, append(p.keys, t.marker.name(l, p, t.lane.node.name == ""))
		}
		if t.lane.scripted {
			p.arg = l.script.Encode(p.seq, l.markerLife(t.lane.node), p.count, p.jobs)
		}
	}
}

func (p *part) listKeys() {
	total := 0
	for _, j := range p.jobs {
		total += len(j.Keys)
	}
	var index map[string]int // only for many keys
	if total > 8 {
		index = make(map[string]int, total)
	}
	slots := make([]int, 0, total)
	p.keys = make([]string, 0, total+2) // with room for the marker, and for a key of the store's own
	for _, j := range p.jobs {
		for _, key := range j.Keys {
			at, seen := index[key]
			if index == nil {
				at = slices.Index(p.keys, key)
				seen = at >= 0
			}
			if !seen {
				if at, p.keys = len(p.keys), append(p.keys, key); index != nil {
					index[key] = at
				}
			}
			slots = append(slots, at)
		}
		j.slots = slots[len(slots)-len(j.Keys):]
	}
	p.count = len(p.keys)
}

// send makes attempts until t is done or has failed. It returns true if t is done, and the calling
// worker is then counted as idle. It returns false if the worker must exit, because t has failed or
// the link has given up on this attempt.
func (l *Link) send(t *trip) bool {
	for {
		l.mu.Lock()
		a, parts := l.begin(t), t.parts
		l.mu.Unlock()
		if a == nil {
			return false
		}
		var results []result
		if t.lane.scripted {
			results = l.byScript(a, parts)
		} else {
			results = l.byUpdate(a, parts)
		}

		l.mu.Lock()
		if !l.end(a) {
			l.mu.Unlock()
			return false
		}
		done, err := l.collectResults(a, results)
		again := err != nil && l.mayRetry(a, err)
		if err == nil {
			t.release()
			t.lane.idle++
		}
		l.mu.Unlock()
		for _, i := range done {
			l.deliver(t, parts[i], results[i])
		}
		if !again {
			return err == nil
		}
	}
}

// collectResults removes the parts that a has completed from its trip, and returns their indexes.
// If any parts are left, it also returns the error of the last.
func (l *Link) collectResults(a *attempt, results []result) (done []int, err error) {
	t, parts := a.trip, a.trip.parts
	t.parts = nil
	for i, p := range parts {
		if r := results[i]; r.err == nil || p.isDeclined(r.err) && !p.doubt {
			done = append(done, i)
			continue
		}
		err, t.parts = results[i].err, append(t.parts, p)
		if t.lane.scripted && a.sent && isBroken(err) {
			p.doubt = true
		}
	}
	if done != nil {
		n := t.lane.node
		l.heard(n)
		n.noteRoundTrip(n.heardAt - a.sentAt)
		t.since = n.heardAt
		l.setCause(n, nil)
	}
	return done, err
}

// isDeclined reports whether err comes from a healthy store that chose to write nothing.
func (p *part) isDeclined(err error) bool {
	return errors.Is(err, ErrNotTogether) && len(p.keys) > 1 || errors.Is(err, ErrBusy)
}

// release ends a trip that has no parts left.
func (t *trip) release() {
	if t.lane.inTrips -= t.keys; t.keys >= t.lane.mostKeys {
		t.lane.mostKeys = min(t.lane.mostKeys+1, maxTripKeys)
	}
	t.lane.markers = append(t.lane.markers, t.marker)
}

// fail ends the remaining jobs of t with err, and removes its worker from the lane's count. The
// trip's marker is not reused, so that it can still tell whether the jobs took effect.
func (l *Link) fail(t *trip, err error) {
	for _, p := range t.parts {
		var doubt *Doubt
		if p.doubt {
			doubt = l.newDoubt(t, p)
		}
		for _, j := range p.jobs {
			j.Doubt = doubt
			j.finish(err)
		}
	}
	t.parts = nil
	t.lane.inTrips -= t.keys
	t.lane.workers--
	l.addWorkerIfNeeded(t.lane)
}

// deliver gives the jobs of a part their results. If the script's reply cannot be decoded, the link
// marks the node as down and stops using the script.
func (l *Link) deliver(t *trip, p *part, r result) {
	var skipped []*Job
	err := r.err
	switch {
	case err != nil:
	case t.lane.scripted:
		skipped, err = l.script.Decode([]byte(r.reply), p.count, p.jobs)
	default:
		l.mu.Lock()
		keeps := p.runs[r.run]
		l.mu.Unlock()
		for _, keep := range keeps {
			keep()
		}
	}
	if skipped != nil || err != nil && r.err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
	}
	if err != nil && r.err == nil {
		l.scriptFailed = true
		l.goDown(t.lane.node, err, l.Group(p.keys[0]))
	}
	for _, j := range p.jobs {
		if j.stillInUse = j.stillInUse || t.resent; len(skipped) > 0 && j == skipped[0] {
			skipped = skipped[1:]
			l.enqueue(j)
			continue
		}
		if err != nil && r.err == nil {
			j.Doubt = unknowable
		}
		j.finish(err)
	}
}

func (l *Link) byScript(a *attempt, parts []*part) []result {
	keys, args := make([][]string, len(parts)), make([][]byte, len(parts))
	for i, p := range parts {
		keys[i], args[i] = slices.Clip(p.keys), p.arg
	}
	replies, errs := l.runScript(a.ctx, keys, args)
	results := make([]result, len(parts))
	for i := range results {
		results[i] = result{err: errs[i], reply: replies[i]}
	}
	return results
}
