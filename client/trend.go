package client

import "time"

// A trend tells what a reset means from how it changes. The end of a window stands still while tokens are
// spent. The time at which a bucket is full moves later with each one.
type trend struct {
	shown evidence

	// These are from the first response that had the present reset.
	limit, remaining int64
	at, resetAt      time.Time
}

// evidence is what the responses so far have shown of how tokens come back.
type evidence uint8

const (
	nothing evidence = iota
	steadyRefill
	window
)

const (
	// rounding is how far a reset may be from the true time.
	rounding = time.Second

	// A reset stands still if a steady refill would have moved it by more than clearMove.
	clearMove = 5 * time.Second
)

// observe takes in a reading in which some tokens are in use.
func (t *trend) observe(r *reading) {
	resetAt := r.at.Add(r.reset)
	switch {
	case r.limit != t.limit: // another bucket
		t.shown = nothing
	case r.sentAt.Add(r.reset).Sub(t.resetAt) > rounding:
		// The reset has moved. That shows nothing if a window may have ended meanwhile.
		if t.resetAt.Sub(r.at) > rounding {
			t.shown = steadyRefill
		}
	case t.resetAt.Sub(resetAt) > clearMove: // an answer that was overtaken, or a count that was cleared
	default:
		perToken := r.reset.Seconds() / float64(r.limit-r.remaining)
		if float64(t.remaining-r.remaining)*perToken+r.sentAt.Sub(t.at).Seconds() > clearMove.Seconds() {
			t.shown = window
		}
		return
	}
	t.limit, t.remaining, t.at, t.resetAt = r.limit, r.remaining, r.at, resetAt
}
