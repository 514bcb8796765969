package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/fleet"
)

// Calls to reuse.lua and its replies are little-endian. A number is a double, and a
// text follows its length as a uint32:
//
//	call   until (seconds, nanoseconds), slots (uint32), and for each slot:
//	       op (byte), life in milliseconds, the record or the caller's claim as a text
//	reply  for each slot: the usable record or the claim that was in the way, as a text
//
//go:embed reuse.lua
var reuseScript string

// The stored values start with these.
const (
	recordMark = "value "
	claimMark  = "claim "
)

// Shelf is for package reuse; pass the Store to its WithStore.
func (s *Store) Shelf(name string) fleet.Shelf {
	expired := fleet.Slot{Op: fleet.Put, Record: fleet.Record{Expires: time.Unix(0, 0)}, Life: time.Second}
	probe := encodeSlots(&fleet.ShelfCall{Until: time.Unix(1, 0)}, []slot{{Slot: &expired}})
	return &shelf{s, name, s.newLink(reuseScript, probe.arg)}
}

type shelf struct {
	store *Store
	kind  string
	link  *link
}

// A slot is a fleet.Slot on its way to Redis and back.
type slot struct {
	*fleet.Slot
	name string
}

func (s *shelf) Outage() error {
	if err := s.store.Outage(); err != nil {
		return err
	}
	return s.link.outage()
}

// Apply takes no context: a call that was cancelled would leave claims behind.
func (s *shelf) Apply(c *fleet.ShelfCall) {
	groups := map[string][]slot{} // that one script may touch
	for i := range c.Slots {
		name := s.store.name('/', s.kind, c.Slots[i].Key)
		if s.store.counts.check(name) != nil {
			continue // the limiter has met this outage already
		}
		var tag string
		if s.link.cluster != nil {
			tag = tagOf(name)
		}
		groups[tag] = append(groups[tag], slot{&c.Slots[i], name})
	}
	tickets := map[string]ticket{}
	for tag, slots := range groups {
		tickets[tag] = s.link.send(encodeSlots(c, slots))
	}
	for tag, t := range tickets {
		if reply, err := t.wait(context.Background()); err == nil {
			decodeSlots(reply, groups[tag])
		}
	}
}

func encodeSlots(c *fleet.ShelfCall, slots []slot) request {
	names := make([]string, len(slots))
	b := appendNumbers(make([]byte, 0, 20+64*len(slots)), c.Until.Unix(), int64(c.Until.Nanosecond()))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(slots)))
	claim := claimMark + c.Owner
	for i, s := range slots {
		text := claim
		if r := s.Record; s.Op == fleet.Put {
			text = fmt.Sprintf("%s%d.%09d %s", recordMark, r.Expires.Unix(), r.Expires.Nanosecond(), r.Value)
		}
		names[i] = s.name
		b = appendNumbers(append(b, byte(s.Op)), s.Life.Milliseconds()+1)
		b = append(binary.LittleEndian.AppendUint32(b, uint32(len(text))), text...)
	}
	return request{names, b}
}

// decodeSlots fills in the results of slots, as far as reply goes.
func decodeSlots(reply string, slots []slot) {
	for _, s := range slots {
		if len(reply) < 4 {
			return
		}
		size := binary.LittleEndian.Uint32([]byte(reply[:4]))
		if reply = reply[4:]; uint64(size) > uint64(len(reply)) {
			return
		}
		s.Found, s.Busy = parseRecord(reply[:size]), strings.HasPrefix(reply[:size], claimMark)
		reply = reply[size:]
	}
}

// parseRecord returns the record in a stored value, or nil if it is not one.
func parseRecord(text string) *fleet.Record {
	text, ok := strings.CutPrefix(text, recordMark)
	if !ok {
		return nil
	}
	expires, value, _ := strings.Cut(text, " ")
	whole, fraction, _ := strings.Cut(expires, ".")
	seconds, secondsErr := strconv.ParseInt(whole, 10, 64)
	nanos, nanosErr := strconv.ParseInt(fraction, 10, 64)
	if secondsErr != nil || nanosErr != nil {
		return nil
	}
	return &fleet.Record{Value: []byte(value), Expires: time.Unix(seconds, nanos)}
}
