// Package fleet decides a limiter's calls in a store that it shares with other servers.
//
// It has everything that is the same for all stores: how a call becomes a change to stored values,
// which calls are answered without a round trip, and what happens in an outage. Package link
// carries the changes to the store.
//
// Start reading at [Server.Apply]. It wraps the engine's steps in a call (call.go) and sends that
// as a job (run.go). The job decides the steps on the stored values (decide.go, or script.go for
// Redis). If the store is down, the fallback decides them (outage.go).
//
// The package uses the words of package engine, and these:
//
//   - A key is a user's key in one bucket. A store key is a name in the store, and an owner is the
//     part of that name that stands for the bucket.
//   - A piece is part of a call whose keys the store cannot change atomically (pieces.go).
//   - A loan is tokens of a batched bucket that a server takes in advance, and then spends without
//     asking the store (loans.go).
//   - A flood is one call that is refused again and again. The server answers it from memory
//     (refusals.go).
//   - A lease is the store's record of the places that one call occupies. It expires unless the
//     server renews it (leases.go, places.go).
//   - A write-back is what a server decided on its own, and has yet to tell the store
//     (writeback.go).
//   - The census counts the servers that use each bucket, so that each knows its share of a limit
//     in an outage (census.go).
//   - A rival is a different limit that another server applies to the same key (rivals.go).
package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/key"
	"github.com/ratelimit/ratelimit/internal/link"
)

// ErrUnavailable is wrapped by the error of a call that the store did not decide.
var ErrUnavailable = errors.New("ratelimit: the store is unavailable")

// A Server is one limiter's part in a fleet.
type Server struct {
	link     *link.Link
	memory   *engine.Engine // holds copies of the store's levels, for the fallback
	events   Events
	listener link.Listener
	began    time.Time

	declaring sync.Mutex
	buckets   atomic.Pointer[[]*bucket] // by engine.Bucket.Index

	// A call holds a channel, which must not leave its synctest bubble. So each server has its own
	// pool.
	spareCalls sync.Pool

	copies     copies
	census     census
	writeBacks writeBacks
	leases     leases
	loans      loans
	refusals   refusals
	rivals     rivals

	reporting sync.Mutex  // guards reported
	reported  error       // the cause of the outage that events was last told of, or nil
	down      atomic.Bool // reported != nil
}

// New returns a server on store. It remembers the use of up to maxKeys keys through an outage.
func New(store link.Store, memory *engine.Engine, maxKeys int, events Events) *Server {
	s := &Server{link: link.To(store), memory: memory, events: events, began: time.Now()}
	s.buckets.Store(new([]*bucket))
	s.spareCalls.New = func() any { return new(call) }
	s.writeBacks.most = min(maxKeys, maxWriteBacks)
	s.listener = link.Listener{Changed: s.linkChanged, Waiting: func() bool { return s.hasWriteBacks() || s.leases.count.Load() > 0 }}
	s.link.UseScript(script{})
	s.link.Listen(&s.listener)
	return s
}

// Link returns the link to the server's store.
func (s *Server) Link() *link.Link { return s.link }

// BucketSettings say how a bucket is kept in the store.
type BucketSettings struct {
	// Owner stands for the bucket in its store keys. Formerly is the owner that an earlier release
	// used. A key with no value under Owner takes over its value under Formerly, provided that the
	// rate is the same and no declared bucket has Formerly as its Owner.
	Owner, Formerly string

	InOutage Mode
}

type bucket struct {
	BucketSettings
	servers atomic.Int64 // how many servers use it, or 0 if that is not known
	bits    filter       // stands for the bucket in the census
}

// Declare adds a bucket. The caller declares buckets in the order of their indexes.
func (s *Server) Declare(settings BucketSettings) {
	s.declaring.Lock()
	defer s.declaring.Unlock()
	s.link.Own(settings.Owner)
	b := &bucket{BucketSettings: settings, bits: filterOf(s.link.Sum("", key.Key{First: settings.Owner}))}
	s.buckets.Store(new(append(*s.buckets.Load(), b)))
	s.census.askedAt.Store(0)
}

func (s *Server) bucketOf(limit *engine.Limit) *bucket {
	return (*s.buckets.Load())[limit.Bucket.Index]
}

// codeOf returns a hash of a step's bucket and key. A map finds it faster than an [engine.ID].
func codeOf(s *engine.Step) uint64 { return s.Hash + uint64(s.Limit.Bucket.Index) }

// Apply implements [engine.SharedStore]. It answers from a loan or a remembered refusal if it can.
// Otherwise it first sends anything that the store has missed about the call's keys, then sends the
// call, and finally updates its loans and refusals from the reply.
func (s *Server) Apply(ctx context.Context, op engine.Op, steps []engine.Step) error {
	if op.Draws() && (s.answerFromLoans(op, steps) || s.answerFromRefusals(op, steps)) {
		return nil
	}
	began, c := s.elapsed(), s.newCall(op, steps)
	s.census.note(s, began)
	if err := s.sendWriteBacksOf(ctx, c); err != nil {
		return err
	}
	if err := s.storeLeasesOf(ctx, c); err != nil {
		return err
	}
	if op == engine.Refund {
		s.boundRefunds(c)
	}
	s.rivals.recall(c, began)
	changes, loanCalls := s.refusals.changesTo(steps), s.startLoans(c)
	err := s.run(ctx, c)
	if s.finishLoans(ctx, loanCalls); err == nil {
		s.updateAccounts(c)
		copy(steps, c.decided)
	}
	s.noteChanges(op, steps)
	decided := err == nil && c.trace.cause == nil // by the store, and not by the fallback
	if decided && op.Draws() {
		s.noteRefusal(c, changes)
	}
	if err = s.reportCall(ctx, c, s.elapsed()-began, err); decided {
		s.recycle(c)
	}
	return err
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", ErrUnavailable, cause) }
