package flush

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// survivesJSON refuses a type whose values would not come back from JSON. With
// whole set, it also refuses one of which only some fields would.
func survivesJSON(t reflect.Type, whole bool) error {
	if err := (jsonCheck{whole, map[reflect.Type]bool{}}).check(t); err != nil {
		return fmt.Errorf("Store and MaxBytes need messages that survive JSON, and %s does not: %w", t, err)
	}
	return nil
}

type jsonCheck struct {
	whole bool
	seen  map[reflect.Type]bool
}

func (c jsonCheck) check(t reflect.Type) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true
	if c.whole && t.Kind() == reflect.Struct {
		if err := checkEmbeddedMarshaler(t); err != nil {
			return err
		}
	}
	if implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t) {
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		if err := c.check(t.Elem()); err != nil {
			return err
		}
	case reflect.Struct:
		if err := c.checkFields(t, map[string]bool{}, map[reflect.Type]bool{}); err != nil || !marshalsItself(t) {
			return err
		}
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is an interface", t)
		}
	}
	// This finds channels, functions, bad map keys and one-way marshalers.
	encoded, err := marshalZero(t)
	if err != nil {
		return err
	}
	return decodeStrictly(encoded, reflect.New(t).Interface())
}

const tagHint = "tag it `json:\"-\"` if it need not be kept"

// checkFields goes through the fields that make up one JSON object. It notes their
// names, and the structs that are embedded in it.
func (c jsonCheck) checkFields(t reflect.Type, names map[string]bool, embedded map[reflect.Type]bool) error {
	embedded[t] = true
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := withoutPointer(field.Type)
		isEmbedded := field.Anonymous && inner.Kind() == reflect.Struct
		var err error
		switch {
		case holdsNoData(field):
		case isEmbedded && !field.IsExported() && field.Type.Kind() == reflect.Pointer:
			return fmt.Errorf("field %s is an embedded pointer to an unexported type", field.Name)
		case isEmbedded && name == "" && !embedded[inner]:
			err = c.checkFields(inner, names, embedded)
		case !field.IsExported() && !isEmbedded:
			if c.whole {
				return fmt.Errorf("field %s is not exported; %s", field.Name, tagHint)
			}
		case names[cmp.Or(name, field.Name)] && c.whole:
			return fmt.Errorf("field %s has the same JSON name as another; %s", field.Name, tagHint)
		default:
			names[cmp.Or(name, field.Name)] = true
			err = c.check(field.Type)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", field.Name, err)
		}
	}
	return nil
}

// holdsNoData reports whether nothing is lost with a field: it is tagged so, it is
// empty, or it is a lock or the bookkeeping of a protobuf message.
func holdsNoData(field reflect.StructField) bool {
	pkg := withoutPointer(field.Type).PkgPath()
	return field.Tag.Get("json") == "-" || field.Name == "_" || !field.IsExported() && field.Type.Size() == 0 ||
		(field.Anonymous || !field.IsExported()) && pkg == "sync" && strings.HasSuffix(field.Type.String(), "Mutex") ||
		!field.IsExported() && (strings.HasPrefix(pkg, "google.golang.org/protobuf/") || field.Name == "sizeCache" || field.Name == "unknownFields")
}

// checkEmbeddedMarshaler refuses a struct that has other fields beside an embedded
// one, such as a time.Time, whose method then encodes it all.
func checkEmbeddedMarshaler(t reflect.Type) error {
	for field := range t.Fields() {
		inner := withoutPointer(field.Type)
		if !field.Anonymous || !marshalsItself(inner) || !marshalsItself(t) {
			continue
		}
		// A method of t's own would give other JSON. One that is promoted through a nil pointer panics.
		outerJSON, outerErr := marshalZero(t)
		if innerJSON, _ := marshalZero(inner); outerErr == nil && !bytes.Equal(outerJSON, innerJSON) {
			continue
		}
		for other := range t.Fields() {
			if other.Name != field.Name && !holdsNoData(other) {
				return fmt.Errorf("the embedded %s encodes only itself, and not field %s; give it a field name", field.Type, other.Name)
			}
		}
	}
	return nil
}

func marshalZero(t reflect.Type) (encoded []byte, err error) {
	err = guarded(func() (err error) {
		encoded, err = json.Marshal(reflect.New(t).Interface())
		return err
	})
	return encoded, err
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func marshalsItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
