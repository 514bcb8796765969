package rule

import (
	"math"
	"time"
)

// This file is the rule of calls in flight. A token is a place, and comes back only when its call
// gives it back. A store records which call has which places; a Level knows only how many are taken.

// placeWait is the wait that is stated for a place. Nobody knows when a call will end.
const placeWait = int64(time.Second)

// NewInFlightRate returns the rate of count places.
func NewInFlightRate(count int64) Rate {
	r := NewRate(1, 1, count, false, 1) // so that a span's ticks are its tokens
	r.Kind = InFlight
	return r
}

// Holding returns the state of a key in flight that has that many places taken.
func (r *Rate) Holding(places int64) State {
	return State{Full: math.MaxInt64, Slack: min(places, MaxTokens), Rate: r}
}

// ClaimReceipt returns the receipt of a draw of places. The claim is a number that stands for
// that draw on every server.
func ClaimReceipt(claim int64) Receipt {
	return Receipt{From: Unconditional.From, Until: Unconditional.Until, Slack: claim}
}

// Claim returns the number that [ClaimReceipt] was given.
func (r Receipt) Claim() int64 { return r.Slack }

// SetClaim makes claim the one in the receipt of f, which are the figures of a key in flight.
func (f *Figures) SetClaim(claim int64) { f.slack = claim }
