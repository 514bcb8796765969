// Package push holds what the server and the client know of the notification API:
// its buckets, whom a send is addressed to, and how large its payload is.
//
// In reading an audience it errs towards counting: a name that a handler could get
// from encoding/json is a name, whichever Go type the handler decodes it into.
package push

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
)

// MaxSegments is the most distinct segments, and the most distinct tags, that
// one body may name. Repeats of a name do not count.
const MaxSegments = 100

// ErrTooMany reports a body that names more than MaxSegments segments or tags.
var ErrTooMany = fmt.Errorf("more than %d segments or tags", MaxSegments)

const (
	segmentsField = "included_segments"
	tagField      = "tag"
)

// ReadAudience returns the segments and tags that a JSON body names, in the form that
// [Distinct] gives. Its only error is [ErrTooMany].
//
// Like a json.Decoder, it reads the first value and ignores what follows. If
// that is not a valid object, the body names nothing.
//
// Either field holds one name or a list of them, and every occurrence of a
// field counts. A name that is not a string comes back as a canonical text.
// Null, a blank string, an empty list and an empty object name nothing.
func ReadAudience(body []byte) (segments, tags []string, err error) {
	s := scanner{text: body}
	if s.peek() != '{' {
		return nil, nil, nil
	}
	var (
		segmentSet, tagSet set
		objects            = make([]int, 0, 4) // where each tag object starts
		sinceNull          int                 // the first of them after the last null tag
	)
	for more := s.enter('}'); more; more = s.next('}') {
		switch field(s.key()) {
		case segmentsField:
			segmentSet = segmentSet.addField(&s)
		case tagField:
			switch s.peek() {
			case '{':
				objects = append(objects, s.pos)
			case 'n':
				sinceNull = len(objects)
			}
			tagSet = tagSet.addField(&s)
		default:
			s.skip()
		}
	}
	if s.failed {
		return nil, nil, nil
	}
	// encoding/json merges repeated objects. A null between them empties a
	// map or a pointer, and leaves a struct as it is.
	tagSet = tagSet.addMerged(body, objects)
	if sinceNull > 0 {
		tagSet = tagSet.addMerged(body, objects[sinceNull:])
	}
	if segmentSet.overflowed() || tagSet.overflowed() {
		return nil, nil, ErrTooMany
	}
	return segmentSet, tagSet, nil
}

// field returns the field that encoding/json would match with a key, or "".
func field(key []byte) string {
	const longest = len(segmentsField) * len(`\u0000`)
	if len(key) > longest {
		return ""
	}
	if bytes.IndexByte(key, '\\') >= 0 {
		key = appendUnescaped(make([]byte, 0, longest), key)
	}
	switch {
	case bytes.EqualFold(key, []byte(segmentsField)):
		return segmentsField
	case bytes.EqualFold(key, []byte(tagField)):
		return tagField
	}
	return ""
}

// A set is a sorted list of canonical names.
type set []string

func (names set) overflowed() bool { return len(names) > MaxSegments }

// addField adds the name, or the list of names, that s reads next.
func (names set) addField(s *scanner) set {
	if s.peek() != '[' {
		return names.addValue(s)
	}
	for more := s.enter(']'); more; more = s.next(']') {
		names = names.addValue(s)
	}
	return names
}

// addValue adds the name that s reads next.
func (names set) addValue(s *scanner) set {
	name := make([]byte, 0, 64)
	switch {
	case names.overflowed() || s.atEmpty():
		s.skip()
		return names
	case s.peek() == '"':
		return names.add(appendName(name, s.quoted()))
	default:
		return names.add(appendValue(nil, s))
	}
}

// addMerged adds the one object that those starting at the given offsets make
// together.
func (names set) addMerged(body []byte, starts []int) set {
	if len(starts) < 2 || names.overflowed() {
		return names
	}
	merged := object{}
	for _, start := range starts {
		merged.read(&scanner{text: body, pos: start})
	}
	if len(merged) == 0 {
		return names
	}
	return names.add(merged.appendTo(nil))
}

func (names set) add(name []byte) set {
	i := sort.Search(len(names), func(i int) bool { return names[i] >= string(name) })
	if len(name) == 0 || i < len(names) && names[i] == string(name) {
		return names
	}
	return slices.Insert(names, i, string(name))
}
