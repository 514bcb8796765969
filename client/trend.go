package client

import "time"

// A trend works out what a server's reset means, by watching how it changes as tokens are spent. If it is the
// end of a window, it stays the same. If it is the time at which the bucket is full, each token moves it later.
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

	// A reset that has not moved is evidence of a window once a steady refill would have moved it by clearMove.
	clearMove = 5 * time.Second
)

// observe updates the evidence from r, which must be a reading of a bucket that is not full.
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
	case t.resetAt.Sub(resetAt) > clearMove: // the response arrived out of order, or the server cleared its count
	default:
		perToken := r.reset.Seconds() / float64(r.limit-r.remaining)
		if float64(t.remaining-r.remaining)*perToken+r.sentAt.Sub(t.at).Seconds() > clearMove.Seconds() {
			t.shown = window
		}
		return
	}
	t.limit, t.remaining, t.at, t.resetAt = r.limit, r.remaining, r.at, resetAt
}
