package link

import (
	"sync/atomic"
	"time"
)

// A Job is one atomic change to some keys, which must be [Link.Together].
type Job struct {
	Keys []string
	Task Task

	// Scripted says that the link's [Script] can encode the task.
	Scripted bool

	// Alone sends a job with one key in an Update of its own, with no marker. Such a job cannot be
	// retried once it has written. So Alone is for reads, and for a last try after
	// [ErrNotTogether].
	Alone bool

	// Chore says that the job is housekeeping on keys that all servers use. Chores have a lane of
	// their own, so that no call waits behind a contended key.
	Chore bool

	// These are set once the job is done.
	Waited bool   // it did not fail at once
	Doubt  *Doubt // it failed, but may have taken effect

	node       string
	slots      []int // the index of each key among the keys of its part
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

// Recycle resets a job for another use, after Wait has returned nil. It returns false instead if an
// attempt that the link gave up on may still be using the job's task.
func (j *Job) Recycle() bool {
	if j.stillInUse {
		return false
	}
	*j = Job{done: j.done}
	return true
}

// Slot returns the index of the job's key i among all the keys that it is sent with.
func (j *Job) Slot(i int) int { return j.slots[i] }

// A Task is what a job does to its keys.
type Task interface {
	// Change reads and writes values. now is the store's time in Unix nanoseconds.
	//
	// Retries may call Change several times, even concurrently, so it must change nothing but
	// values. To pass a result out it returns a function, keep, which may be nil. The link calls
	// only the keep of the run that took effect.
	Change(now int64, values Values) (keep func())
}

// TaskFunc makes a function a Task.
type TaskFunc func(now int64, values Values) (keep func())

// Change calls f.
func (f TaskFunc) Change(now int64, values Values) func() { return f(now, values) }

// A Sheet holds the values of the keys that are sent together, while their jobs change them in
// turn.
type Sheet struct {
	Values [][]byte
	TTLs   []time.Duration // 0 for a key that no job has written
}

// For returns the part of s that belongs to j.
func (s *Sheet) For(j *Job) Values { return Values{s, j.slots} }

// Values gives a task the values of its job's keys, by their index in Job.Keys.
type Values struct {
	sheet *Sheet
	slots []int
}

// Len returns how many keys the job has.
func (v Values) Len() int { return len(v.slots) }

// Get returns the value of key i, which is empty if there is none. The caller must not modify it.
func (v Values) Get(i int) []byte { return v.sheet.Values[v.slots[i]] }

// Set stores value under key i for ttl, which must be above 0.
func (v Values) Set(i int, value []byte, ttl time.Duration) {
	v.sheet.Values[v.slots[i]], v.sheet.TTLs[v.slots[i]] = value, ttl
}
