package rule

import (
	"math"
	"time"
)

// This file has the arithmetic for calls in flight. A token is a place, and comes back only when
// its call gives it back. A Level knows only how many places are taken. Which call has which is
// recorded by the engine's claims, and by leases in a shared store.

// placeWait is the wait that is reported for a place. It is a guess, as nobody knows when a call
// will end.
const placeWait = int64(time.Second)

// NewInFlightRate returns the rate of count places.
func NewInFlightRate(count int64) Rate {
	r := NewRate(1, 1, count, false, 1) // so that a span's ticks are its tokens
	r.Kind = InFlight
	return r
}

// Holding returns the state of a key that has the given number of places taken.
func (r *Rate) Holding(places int64) State {
	return State{Full: math.MaxInt64, Slack: min(places, MaxTokens), Rate: r}
}

// ClaimReceipt returns the receipt for a draw of places. claim is the number that identifies the
// draw on every server.
func ClaimReceipt(claim int64) Receipt {
	return Receipt{From: Unconditional.From, Until: Unconditional.Until, Slack: claim}
}

// Claim returns the number that [ClaimReceipt] was given.
func (r Receipt) Claim() int64 { return r.Slack }

// SetClaim records the number of a draw's claim in f, so that [Figures.Receipt] includes it.
func (f *Figures) SetClaim(claim int64) { f.slack = claim }
