package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/ratelimit/ratelimit"
)

// What a run of update.lua is asked to do, and what it did.
const (
	askRead, askClaim, askWrite, askRelease = 0, 1, 2, 3
	didRead, didClaim, didWrite             = 0, 1, 2
)

// Update implements [ratelimit.Store]. The limiter calls it, and programs have no need to.
//
// It reads the keys in one round trip, and writes them in a second if they have not changed
// meanwhile. After a conflict it asks other servers to leave those keys alone for a moment, and
// tries again.
func (s *Store) Update(ctx context.Context, keys []string, change func(now time.Time, values [][]byte) []ratelimit.Write) error {
	u := update{store: s, keys: keys, owner: rand.Uint64()}
	err := u.exchange(ctx, askRead, nil)
	for err == nil && u.did != didWrite {
		writes := change(u.now, u.values)
		if len(writes) == 0 {
			if u.did == didClaim {
				_ = u.exchange(ctx, askRelease, nil) // or else the claim lapses
			}
			return nil
		}
		if err = u.exchange(ctx, askWrite, writes); err == nil && u.did == didRead {
			backOff(u.roundTrip)
			err = u.exchange(ctx, askClaim, nil)
		}
	}
	return err
}

// backOff waits for about one round trip, which is how long another server needs its claim.
func backOff(roundTrip time.Duration) {
	time.Sleep(rand.N(min(2*roundTrip, 100*time.Millisecond) + 200*time.Microsecond))
}

// claimKey returns the Redis key that holds the write claim on keys. A server takes that claim
// after a conflict, so that others let it finish; see update.lua. It has nothing to do with the
// claims of calls in flight.
//
// An update of a single key uses no claim, so that it still works while the key's slot is moving.
func (s *Store) claimKey(l layout, keys []string) string {
	switch {
	case len(keys) == 1:
		return ""
	case l == whole:
		return s.wholeClaim
	}
	return upToTag(keys[0]) + "#claim"
}

// An update is one call of Update.
type update struct {
	store *Store
	keys  []string
	owner uint64 // tells its claim from others

	// These are from the last reply.
	roundTrip time.Duration
	did       byte
	now       time.Time
	values    [][]byte
	seen      []byte // the values as the script encodes them
}

// exchange runs update.lua once. That file describes the argument and the reply.
func (u *update) exchange(ctx context.Context, ask byte, writes []ratelimit.Write) error {
	le := binary.LittleEndian
	arg := le.AppendUint64(le.AppendUint32([]byte{ask}, uint32(len(u.keys))), u.owner)
	arg = appendText(arg, millis(min(4*u.roundTrip+20*time.Millisecond, u.store.timeout)))
	if ask == askWrite {
		arg = appendText(arg, u.seen)
	}
	for _, w := range writes {
		arg = appendText(appendText(le.AppendUint32(arg, uint32(w.Index+1)), w.Value), millis(w.TTL))
	}
	began := time.Now()
	replies, errs := u.store.run(ctx, &u.store.update, [][]string{u.keys}, [][]byte{arg})
	if u.roundTrip = time.Since(began); errs[0] != nil {
		return errs[0]
	}
	return u.decode([]byte(replies[0]))
}

func appendText(b, text []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(text))), text...)
}

func millis(d time.Duration) []byte {
	return strconv.AppendInt(nil, (d + time.Millisecond - 1).Milliseconds(), 10)
}

var errReply = errors.New("redisstore: the reply to a script is not in its format")

func (u *update) decode(reply []byte) error {
	le := binary.LittleEndian
	if len(reply) < 13 {
		return errReply
	}
	u.did, u.now = reply[0], time.Unix(int64(le.Uint64(reply[1:])), 1000*int64(le.Uint32(reply[9:])))
	u.seen, u.values = reply[13:], make([][]byte, 0, len(u.keys))
	for rest := u.seen; len(rest) > 0; {
		if len(rest) < 4 || uint64(le.Uint32(rest)) > uint64(len(rest)-4) {
			return errReply
		}
		end := 4 + le.Uint32(rest)
		u.values, rest = append(u.values, rest[4:end:end]), rest[end:]
	}
	if u.did != didWrite && len(u.values) != len(u.keys) {
		return errReply
	}
	return nil
}
