package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// This file sends a trip through a store's Update.

// maxUpdates is the most Update calls that one trip has under way.
const maxUpdates = 8

func (l *Link) byUpdate(a *attempt, parts []*part) []result {
	results := make([]result, len(parts))
	if len(parts) == 1 {
		results[0] = l.update(a, parts[0])
		return results
	}
	var wg sync.WaitGroup
	for first := range min(len(parts), maxUpdates) {
		wg.Go(func() {
			for i := first; i < len(parts); i += maxUpdates {
				results[i] = l.update(a, parts[i])
			}
		})
	}
	wg.Wait()
	return results
}

// update carries out the jobs of p in one Update of the store.
func (l *Link) update(a *attempt, p *part) result {
	r, wrote := result{err: errNoChange}, false
	err := l.callUpdate(a.ctx, p.keys, func(now time.Time, values [][]byte) []Write {
		if r = (result{err: errNoChange}); len(values) != len(p.keys) {
			return nil
		}
		l.mu.Lock()
		l.progress(a)
		runs, late := len(p.runs), l.watch.now()-a.trip.since > maxQueueTime
		l.mu.Unlock()
		if p.seq != 0 {
			switch seq, run := readMarker(values[p.count]); {
			case seq == p.seq && run < runs:
				r = result{run: run} // an earlier attempt took effect
				return nil
			case seq >= p.seq:
				r.err = context.Canceled // the trip has ended
				return nil
			}
		}
		if wrote && late { // change is being called again after a conflict, and the trip has taken too long
			r.err = ErrBusy
			return nil
		}
		keeps, writes := p.change(now, values)

		l.mu.Lock()
		defer l.mu.Unlock()
		if r.err = a.ctx.Err(); r.err != nil {
			return nil
		}
		if r.run, p.runs = len(p.runs), append(p.runs, keeps); writes != nil && !p.doubt {
			p.doubt, wrote = true, true
		}
		if writes != nil && p.seq != 0 {
			writes = append(writes, Write{Index: p.count, Value: markerValue(p.seq, r.run), TTL: l.markerLife(a.trip.lane.node)})
		}
		return writes
	})
	if err != nil {
		r.err = err
	}
	if wrote && p.isDeclined(r.err) {
		l.mu.Lock()
		defer l.mu.Unlock()
		p.doubt = false
	}
	return r
}

// callUpdate keeps a panic in a user's store from ending the process, as net/http does for a handler.
func (l *Link) callUpdate(ctx context.Context, keys []string, change func(time.Time, [][]byte) []Write) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the store's Update panicked: %v", p)
		}
	}()
	return l.store.Update(ctx, keys, change)
}

var errNoChange = errors.New("the store's Update did not call change with a value for each key")

// change runs the tasks of p in turn.
func (p *part) change(now time.Time, values [][]byte) (keeps []func(), writes []Write) {
	sheet := Sheet{slices.Clone(values[:p.count]), make([]time.Duration, p.count)}
	at := now.Truncate(time.Microsecond).UnixNano()
	for _, j := range p.jobs {
		if keep := j.Task.Change(at, sheet.For(j)); keep != nil {
			keeps = append(keeps, keep)
		}
	}
	for i, ttl := range sheet.TTLs {
		if ttl > 0 {
			writes = append(writes, Write{Index: i, Value: sheet.Values[i], TTL: ttl})
		}
	}
	return keeps, writes
}
