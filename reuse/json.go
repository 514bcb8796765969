package reuse

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// encodesItself reports whether t has its own methods both to marshal and to unmarshal.
func encodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Marshaler]()) && p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// isLeftOut reports whether a field is blank, or its tag asks for it not to be encoded.
func isLeftOut(f reflect.StructField) bool { return f.Name == "_" || f.Tag.Get("json") == "-" }

// survivesJSON returns an error if values of type t would lose data in JSON. The error says what to change.
func survivesJSON(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || encodesItself(t) {
		return nil
	}
	switch seen[t] = true; t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return survivesJSON(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if isLeftOut(f) {
				continue
			}
			if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
				return fmt.Errorf(`JSON would lose the field %s: export it, or tag it json:"-" if other servers can do without it`, f.Name)
			}
			if err := survivesJSON(f.Type, seen); err != nil {
				return err
			}
		}
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("JSON cannot tell which %v to make: use a concrete type", t)
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf(`JSON cannot hold a %v: tag its field json:"-"`, t)
	default:
	}
	return nil
}

var errChanged = errors.New("it comes back as another value, as an int in an interface does, or text that is not UTF-8")

// encode returns v as JSON. It fails if another server would decode that JSON to a different value.
func encode[V any](v *V) ([]byte, error) {
	text, err := json.Marshal(v)
	var back V
	if err == nil {
		err = json.Unmarshal(text, &back)
	}
	if err == nil && !alike(reflect.ValueOf(v), reflect.ValueOf(&back)) {
		err = errChanged
	}
	return text, err
}

// alike is like [reflect.DeepEqual], for comparing a value with its copy that has been through JSON. It treats
// nil and empty as equal, and it trusts a type that encodes itself.
func alike(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	if encodesItself(a.Type()) && !embedsEncoder(a.Type()) {
		return true
	}
	same := true
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		same = alike(a.Elem(), b.Elem())
	case reflect.Struct:
		for f, value := range a.Fields() {
			same = same && (isLeftOut(f) || !f.IsExported() && !f.Anonymous || alike(value, b.Field(f.Index[0])))
		}
	case reflect.Slice, reflect.Array:
		same = a.Len() == b.Len()
		for i := 0; same && i < a.Len(); i++ {
			same = alike(a.Index(i), b.Index(i))
		}
	case reflect.Map:
		same = a.Len() == b.Len()
		for key, value := range a.Seq2() {
			same = same && (encodesItself(key.Type()) || alike(value, b.MapIndex(key)))
		}
	default:
		same = a.Equal(b)
	}
	return same
}

// embedsEncoder reports whether t may have inherited its marshalling methods from an embedded field.
// Such methods encode that field alone, and lose the others.
func embedsEncoder(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && encodesItself(f.Type) {
				return true
			}
		}
	}
	return false
}
