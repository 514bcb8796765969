// Package store says what a store that servers share must do.
//
// A store applies a call to its keys and reports the state in which it found
// each. The limiter then runs the same rule on those states to word the decision,
// so the store need not compute waits or headers.
package store

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/token"
)

// A Store keeps counts for many servers.
type Store interface {
	// Resolution returns the store's smallest step of time.
	Resolution() time.Duration

	// Apply carries out c and fills in its results. An error other than the
	// context's means that the store is unavailable.
	Apply(ctx context.Context, c *Call) error

	// Outage returns why some or all of the store is unavailable, or nil.
	Outage() error

	// AfterOutage calls f, on another goroutine, once there is no outage.
	AfterOutage(f func())
}

// An Op is what a call does to its steps. Redis scripts know these by number.
type Op uint8

// The operations.
const (
	Take   Op = iota // draw from each step in order, up to the first that refuses
	Each             // draw from each step on its own
	Peek             // as Take, but charge nothing
	Charge           // use the cost, however little is left
	Refund           // give the cost back
	Reset            // make the key full
)

// Draws reports whether op charges the steps that have room.
func (op Op) Draws() bool { return op == Take || op == Each }

// Together reports whether op decides its steps as one. Their keys are then
// distinct. Other operations go through their steps one by one.
func (op Op) Together() bool { return op == Take || op == Peek }

// A Call is one operation on one or more keys. A store does not keep it.
type Call struct {
	Op    Op
	Steps []Step

	// Elapsed is a result: how long the call waited for the store. It is 0 if
	// the call made no round trip.
	Elapsed time.Duration
}

// A Step is one key's part in a call.
type Step struct {
	Bucket string
	Key    Key
	Hash   uint64 // stands for the bucket and the key, in this process only
	Rate   *token.Rate
	Terms

	CountRefused bool // keep the charge when a later step refuses
	Shadow       bool // never stop the call
	Batched      bool // may be counted in batches

	// Results, for the steps that the call reached.
	Found token.State
	Now   token.Time
	Lent  int64 // tokens that Found counts as used, though servers may hold them unspent
}

// Terms are what a step asks for.
type Terms struct {
	Cost    int64
	Reserve int64 // tokens that must be left afterwards
	Hold    int64 // how long the step may wait for room

	// For Refund: the Unix time of the draw and, to undo it as [token.Level.Undo]
	// does, the state that it left.
	TakenAt int64
	Left    *token.State
}
