// Package zone gives each time zone a small number, so that limits in the same zone are
// equal however often that zone was loaded.
package zone

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An ID stands for a zone, within one process. For a zone that never changes it is the offset
// in seconds, so the zero ID is UTC.
type ID int32

// IDs that stand for no usable zone.
const (
	Local   ID = firstNamed - 1 - iota // the host's
	Missing                            // a nil one, or one that is a day or more from UTC
)

// Bits is how many bits an ID needs, including its sign.
const Bits = 18

const firstNamed, lastNamed = 100_000, 1<<(Bits-1) - 1

// A registry holds the zones whose offset changes. It is replaced, never changed.
type registry struct {
	byName map[string]ID
	byID   []*time.Location
}

var (
	named  atomic.Pointer[registry]
	adding sync.Mutex
)

func init() { named.Store(&registry{byName: map[string]ID{}}) }

// A known is a location whose ID has been worked out.
type known struct {
	loc *time.Location
	id  ID
}

// recent caches IDs by a hash of the location's address, which is several times as fast as a
// look-up by name. Each slot is filled only once, so that a program that loads its zone again for
// each call does not also allocate here.
var recent [1 << recentBits]atomic.Pointer[known]

const recentBits = 10

// Of returns the ID of loc. Zones whose offset changes are told apart by their names.
func Of(loc *time.Location) ID {
	slot := &recent[uint64(reflect.ValueOf(loc).Pointer())*0x9e3779b97f4a7c15>>(64-recentBits)]
	k := slot.Load()
	if k != nil && k.loc == loc {
		return k.id
	}
	id := lookUp(loc)
	if k == nil {
		slot.Store(&known{loc, id})
	}
	return id
}

func lookUp(loc *time.Location) ID {
	switch loc {
	case nil:
		return Missing
	case time.UTC:
		return 0
	case time.Local: // which has another name if TZ is set
		return Local
	}
	all := named.Load()
	id, isKnown := all.byName[loc.String()]
	if isKnown && all.byID[id-firstNamed] == loc {
		return id
	}
	t := time.Unix(0, 0).In(loc)
	if from, until := t.ZoneBounds(); from.IsZero() && until.IsZero() {
		if _, offset := t.Zone(); max(offset, -offset) < 24*3600 {
			return ID(offset)
		}
		return Missing
	}
	if isKnown {
		return id
	}
	return add(loc)
}

func add(loc *time.Location) ID {
	adding.Lock()
	defer adding.Unlock()
	all := named.Load()
	id, isKnown := all.byName[loc.String()]
	if !isKnown {
		if id = ID(firstNamed + len(all.byID)); id > lastNamed { // fifty times as many as there are
			return Missing
		}
		next := &registry{maps.Clone(all.byName), append(all.byID, loc)}
		next.byName[loc.String()] = id
		named.Store(next)
	}
	return id
}

// Location returns the zone that id stands for, or UTC if it stands for none.
func (id ID) Location() *time.Location {
	switch {
	case id >= firstNamed:
		return named.Load().byID[id-firstNamed]
	case id == 0 || id == Local || id == Missing:
		return time.UTC
	}
	return time.FixedZone("", int(id))
}

// String returns the zone's name, or its offset as in "+05:30".
func (id ID) String() string {
	switch {
	case id == Local:
		return "Local"
	case id == Missing:
		return "no zone"
	case id == 0 || id >= firstNamed:
		return id.Location().String()
	}
	sign, seconds := '+', max(id, -id)
	if id < 0 {
		sign = '-'
	}
	return strings.TrimSuffix(fmt.Sprintf("%c%02d:%02d:%02d", sign, seconds/3600, seconds/60%60, seconds%60), ":00")
}

// Parse reads what String writes, in any letter case.
func Parse(text string) (ID, error) {
	for _, layout := range [...]string{"-07:00", "-07:00:00", "-0700", "-07"} {
		if t, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			_, offset := t.Zone()
			return Of(time.FixedZone("", offset)), nil
		}
	}
	for _, name := range [...]string{spelling(text), strings.ToUpper(text), text} {
		if loc, err := time.LoadLocation(name); err == nil && !strings.EqualFold(name, "localtime") {
			return Of(loc), nil
		}
	}
	return 0, errors.New("the time zone is not known: write one such as Europe/Berlin, UTC or +05:30; " +
		"on a host with no zone database, import time/tzdata")
}

var word = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z]+`) })

// spelling returns a name in the letter case of the zone database, where all but a few words start
// with a capital.
func spelling(name string) string {
	odd := strings.Fields("au es of US GB GMT UTC UCT McMurdo DumontDUrville ComodRivadavia BajaNorte BajaSur DeNoronha EasterIsland IN ACT LHI NSW")
	return word().ReplaceAllStringFunc(name, func(w string) string {
		for _, spelled := range odd {
			if strings.EqualFold(w, spelled) {
				return spelled
			}
		}
		return strings.ToUpper(w[:1]) + strings.ToLower(w[1:])
	})
}
