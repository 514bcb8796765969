// Package push holds what both the server and the client know about the notification API: the names of its
// buckets, whom a send is addressed to, and how large its payload is.
//
// When it reads an audience, it would rather count too much than too little. It counts every name that a handler
// could get from encoding/json, whichever Go type the handler decodes the body into.
package push

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sort"
)

// MaxSegments is the most distinct segments, and the most distinct tags, that
// one body may name. Repeats of a name do not count.
const MaxSegments = 100

// The errors of [ReadAudience].
var (
	ErrTooMany = fmt.Errorf("more than %d segments or tags", MaxSegments)
	ErrNotJSON = errors.New("not JSON")
)

const (
	segmentsField = "included_segments"
	tagField      = "tag"
)

// ReadAudience returns the segments and tags that a JSON body names, in the canonical form that [Distinct]
// returns. Like a json.Decoder, it reads the first JSON object and ignores any text that follows.
//
// Each of the two fields may hold one name or a list of names. If a field is repeated, every occurrence counts.
// A name that is not a string is returned as canonical JSON text, and for an object that text has only its key
// and its value. Null, a blank string, an empty list and an empty object name nothing.
func ReadAudience(body []byte) (segments, tags []string, err error) {
	s := scanner{text: body}
	var inSegments, inTag audienceField
	if s.peek() == '{' {
		for more := s.enter('}'); more; more = s.next('}') {
			switch fieldOf(s.key(), segmentsField, tagField) {
			case segmentsField:
				inSegments.read(&s)
			case tagField:
				inTag.read(&s)
			default:
				s.skip()
			}
		}
	} else if s.skip(); len(bytes.Trim(body[s.pos:], " \t\r\n")) > 0 { // a form may begin like a number
		s.fail()
	}
	if s.failed {
		return nil, nil, ErrNotJSON
	}
	segmentSet, tagSet := inSegments.all(), inTag.all()
	if segmentSet.overflowed() || tagSet.overflowed() {
		return nil, nil, ErrTooMany
	}
	return segmentSet, tagSet, nil
}

// fieldOf returns the element of fields that encoding/json would match with a JSON key, or "" if there is none.
func fieldOf(key []byte, fields ...string) string {
	const longest = len(segmentsField) * len(`\u0000`)
	if len(key) > longest {
		return ""
	}
	if bytes.IndexByte(key, '\\') >= 0 {
		key = appendUnescaped(make([]byte, 0, longest), key)
	}
	for _, field := range fields {
		if bytes.EqualFold(key, []byte(field)) {
			return field
		}
	}
	return ""
}

// An audienceField collects the names from all the occurrences of one field in a body.
type audienceField struct {
	names       set
	occurrences int
	merged      selector // the keys and values of all the field's objects together
}

// read adds the name, or the list of names, that s reads next.
func (f *audienceField) read(s *scanner) {
	if f.occurrences++; s.peek() != '[' {
		f.readName(s)
		return
	}
	for more := s.enter(']'); more; more = s.next(']') {
		f.readName(s)
	}
}

func (f *audienceField) readName(s *scanner) {
	switch {
	case f.names.overflowed() || s.atEmpty():
		s.skip()
	case s.peek() == '"':
		f.names = f.names.add(appendName(make([]byte, 0, 64), s.quoted()))
	case s.peek() == '{':
		one := readSelector(s)
		f.names = one.addTo(f.names)
		f.merged = selector{f.merged.keys.addAll(one.keys), f.merged.values.addAll(one.values)}
	default:
		f.names = f.names.add(appendValue(nil, s))
	}
}

func (f *audienceField) all() set {
	// encoding/json merges the objects of a repeated field, so any key may end up with any value.
	if f.occurrences > 1 && f.merged.keys != nil {
		return f.merged.addTo(f.names)
	}
	return f.names
}

// A selector holds the members that identify a tag given as an object: its "key" or "name", and its "value",
// as canonical texts. An object may repeat these members, and a handler could then use any of the repeats.
type selector struct{ keys, values set }

// blank is the canonical text of an empty string. It also stands for null and for a missing member, because
// a handler decodes those as an empty string too.
const blank = `""`

// readSelector reads the object that s reads next.
func readSelector(s *scanner) (sel selector) {
	for more := s.enter('}'); more; more = s.next('}') {
		member := fieldOf(s.key(), "key", "name", "value")
		if member == "" {
			s.skip()
			continue
		}
		text := appendValue(nil, s)
		if string(text) == "null" {
			text = []byte(blank)
		}
		if member == "value" {
			sel.values = sel.values.add(text)
		} else if string(text) != blank {
			sel.keys = sel.keys.add(text)
		}
	}
	return sel
}

// addTo adds each pair of a key and a value to names. Objects with no key share one name.
func (sel selector) addTo(names set) set {
	if sel.keys == nil {
		return names.add([]byte("{}"))
	}
	if sel.values == nil {
		sel.values = set{blank}
	}
	for _, key := range sel.keys {
		for _, value := range sel.values {
			if names.overflowed() {
				return names
			}
			names = names.add(object{`"key"`: key, `"value"`: value}.appendTo(nil))
		}
	}
	return names
}

// A set is a sorted list of canonical names. It stops growing once it has overflowed.
type set []string

func (names set) overflowed() bool { return len(names) > MaxSegments }

func (names set) add(name []byte) set {
	i := sort.Search(len(names), func(i int) bool { return names[i] >= string(name) })
	if len(name) == 0 || names.overflowed() || i < len(names) && names[i] == string(name) {
		return names
	}
	return slices.Insert(names, i, string(name))
}

func (names set) addAll(others set) set {
	for _, name := range others {
		names = names.add([]byte(name))
	}
	return names
}
