package flush

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// survivesJSON refuses a type whose values would not come back from JSON.
func survivesJSON(t reflect.Type) error {
	if err := checkJSON(t, map[reflect.Type]bool{}); err != nil {
		return fmt.Errorf("Store and MaxBytes need messages that survive JSON, and %s does not: %w", t, err)
	}
	return nil
}

func checkJSON(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		if err := checkJSON(t.Elem(), seen); err != nil {
			return err
		}
	case reflect.Struct:
		if err := checkFields(t, seen); err != nil {
			return err
		}
		if !implements[json.Marshaler](t) && !implements[encoding.TextMarshaler](t) {
			return nil
		}
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("%s is an interface", t)
		}
	}
	// This finds channels, functions, bad map keys and one-way marshalers.
	return guarded(func() error {
		encoded, err := json.Marshal(reflect.New(t).Interface())
		if err != nil {
			return err
		}
		return decodeStrictly(encoded, reflect.New(t).Interface())
	})
}

func checkFields(t reflect.Type, seen map[reflect.Type]bool) error {
	kept := false
	for field := range t.Fields() {
		if field.Tag.Get("json") == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		err := checkJSON(field.Type, seen)
		switch {
		case field.Anonymous && errors.Is(err, errNoExportedField):
			continue // an embedded mutex, say
		case err != nil:
			return fmt.Errorf("field %s: %w", field.Name, err)
		case !field.IsExported() && field.Type.Kind() == reflect.Pointer:
			return fmt.Errorf("field %s is an embedded pointer to an unexported type", field.Name)
		}
		kept = kept || field.IsExported() || field.Type.Kind() == reflect.Struct
	}
	if !kept && t.NumField() > 0 {
		return fmt.Errorf("%s has %w", t, errNoExportedField)
	}
	return nil
}

var errNoExportedField = errors.New("no exported field")

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
