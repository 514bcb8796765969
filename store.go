package ratelimit

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
	"github.com/ratelimit/ratelimit/internal/fleet"
	"github.com/ratelimit/ratelimit/internal/link"
)

// A Store keeps values that many servers share. The packages redisstore and sqlstore have
// some, and package storetest checks one of your own.
//
// A store does no arithmetic and need not know what its values mean. The library encodes
// them, hashes their keys, sends calls that wait together in one Update, repeats an Update
// safely after its connection broke, and decides when the store is down.
//
// All limiters and caches that are given the same Store share one queue to it, so make
// it a pointer.
type Store interface {
	// Update reads keys and the store's clock, calls change with them, and writes what
	// that returns. No other write to those keys may come between the read and the write.
	// After a conflict, Update may read again and call change again.
	//
	// The keys are distinct, and in any order. There are mostly a few, and up to 2,300 for a
	// call with the most draws. Change gets a value for each, in order, which is empty if
	// there is none or it has expired. It neither modifies nor keeps them.
	//
	// Update is called from several goroutines at once. It should return soon after ctx ends.
	// It must call change within the timeout, and return within another; see also [Connecting].
	// Once the store has been closed for good, its error should wrap [os.ErrClosed].
	Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []Write) error

	// Settings says how the library is to use the store. It is called once.
	Settings() StoreSettings
}

// A Write is a new value for one of the keys of [Store.Update].
type Write = struct {
	Index int    // of the key
	Value []byte // any bytes, or none

	// TTL is how long the store must keep the value, which is at least a millisecond. It may
	// keep it for somewhat longer.
	TTL time.Duration
}

// StoreSettings say how the library uses a [Store]. The zero value suits a store on one server.
type StoreSettings = struct {
	// Prefix starts every key. Services that must not share counts need different prefixes.
	Prefix string

	// Secret keys the hash that stands for a user's key, so that a reader of the store cannot
	// find an address by trying them all. Every server needs the same.
	Secret []byte

	// Timeout is how long the store may send nothing, while a call waits for it, before it
	// is taken to be down. The default is 500 ms.
	Timeout time.Duration

	// Parallel is how many updates for calls may be under way on each node at once, from 1 to 4.
	// The default is 4. A lower number makes larger updates on fewer connections. The library's
	// housekeeping may run further updates.
	Parallel int

	// Node is for a store that spreads its keys over several nodes. Each key has a group, which
	// is the text in braces after its prefix, and Node names the node that holds a group. The
	// keys of one Update then all have the same group, and each node has its own outages.
	//
	// If Node is nil or returns "", an Update may have any keys. Node must not block.
	Node func(group string) string
}

var (
	// ErrUnavailable is wrapped by the error of a call that needed the shared store and got
	// no decision from it. Either the store was down and the call was set to fail then, or
	// the call waited 2 s behind others.
	ErrUnavailable = fleet.ErrUnavailable

	// ErrNotTogether is for a [Store] to return from Update if it cannot change those keys
	// atomically at the moment, and has written nothing. The library then tries with fewer.
	ErrNotTogether = link.ErrNotTogether

	// ErrBusy is for a [Store] to return from Update if it has written nothing, because others have
	// held the keys for 2 s. The calls then fail with [ErrUnavailable], but the store is not taken to be down.
	ErrBusy = link.ErrBusy
)

// Connecting is for a [Store] that may have to wait for a connection. It keeps that wait from
// counting as an outage. In Update, call Connecting with Update's ctx before the wait, and call connected
// just before you send. The time in between may be up to 2 s longer than the timeout. If ctx has
// ended by then, send nothing.
//
// Each call starts the timeout anew, so an Update of many round trips may call it for each.
func Connecting(ctx context.Context) (connected func()) { return link.Connecting(ctx) }

// WithStore keeps the counts in a store that servers share. The default is the memory of this process.
// On all servers, buckets of the same name then share their counts. For what happens while the
// store is down, see [InOutage].
func WithStore(store Store) Option {
	need(store != nil, "WithStore(nil): leave the option out to count in memory")
	return func(s *settings) { s.store = store }
}

// Store returns the store of [WithStore], or nil if l counts in memory.
func (l *Limiter) Store() Store { return l.store }

// An OutageMode says what a bucket does while its shared store is down; see [InOutage].
type OutageMode uint8

// The outage modes. In the first two, each server goes on from the last state that it saw of
// a key, and charges the store with what was used once that is back.
const (
	// OutageWhole lets each server allow the whole limit. No client under its limit is
	// refused, but one that reaches every server can get the limit from each.
	OutageWhole OutageMode = OutageMode(fleet.Whole)

	// OutageSplit gives each server an equal share of the limit, of at least one token. The
	// fleet keeps to the limit, but a client that stays with one server is refused early.
	// Such a client is told to retry within 5 minutes, as the store may be back by then.
	OutageSplit OutageMode = OutageMode(fleet.Split)

	// OutageFail makes calls fail with [ErrUnavailable], which over HTTP is a 503.
	OutageFail OutageMode = OutageMode(fleet.Fail)
)

// InOutage chooses what a bucket does while its shared store is down. The default is [OutageWhole]
// for calls in flight, and for a limit under which an empty key is full again within a minute.
// It is [OutageSplit] for a slower limit, such as a quota or a login limit.
func InOutage(mode OutageMode) BucketOption {
	need(OutageWhole <= mode && mode <= OutageFail, "InOutage(%d): pass one of the Outage constants", mode)
	return func(s *bucketSettings) { s.inStore.InOutage = fleet.Mode(mode) }
}

// WithFailClosed makes [OutageFail] the default of all the limiter's buckets.
func WithFailClosed() Option { return func(s *settings) { s.failClosed = true } }

func (l *Limiter) connectStore() {
	if l.store != nil {
		l.server = fleet.New(l.store, &l.engine, l.maxKeys, storeEvents{l})
		l.engine.Store = l.server
		l.overrideBook()
	}
}

// resolution returns the smallest unit of time that l can count in.
func (l *Limiter) resolution() time.Duration {
	if l.store == nil {
		return time.Nanosecond
	}
	return time.Microsecond
}

// storeEvents passes what happens with the store on to the observers and the log.
type storeEvents struct{ l *Limiter }

func (e storeEvents) Called(ctx context.Context, took time.Duration, err error) {
	e.l.notify(Event{Kind: EventStoreCall, Duration: took, Err: err, ctx: ctx})
}

func (e storeEvents) FellBack(ctx context.Context, err error) {
	e.l.notify(Event{Kind: EventFallback, Err: err, ctx: ctx})
}

func (e storeEvents) FailedClosed(ctx context.Context, err error) {
	e.l.notify(Event{Kind: EventFailedClosed, Err: err, ctx: ctx})
}

func (e storeEvents) Down(err error) {
	e.l.Logger().Error("ratelimit: the store is unavailable", "error", err, "fail_closed", e.l.failClosed)
	e.l.notify(Event{Kind: EventStoreDown, Err: err})
}

func (e storeEvents) StillDown(err error) {
	if e.l.causeLog.due(e.l.engine.Clock.Now()) {
		e.l.Logger().Error("ratelimit: the store is still unavailable, now for another reason", "error", err)
	}
}

func (e storeEvents) Up() {
	e.l.causeLog.reset()
	e.l.Logger().Info("ratelimit: the store is available again")
	e.l.notify(Event{Kind: EventStoreUp})
}

func (e storeEvents) Forgot(bucket *engine.Bucket, keys int) {
	b := e.l.Buckets()[bucket.Index]
	e.l.notify(Event{Kind: EventForgotten, Bucket: b, Keys: keys})
	if e.l.writeBackLog.due(e.l.engine.Clock.Now()) {
		e.l.Logger().Warn("ratelimit: too many keys were used during the outage, so the smallest uses will not be charged to the store", "bucket", b.Name())
	}
}
