package flush

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/blobs"
)

// message is what a queue keeps in its ledger.
type message[T any] struct {
	Item[T]
	record *blobs.Record // It is nil without a store.
}

// storedMessage is a message in a blob of version 1.
type storedMessage[T any] struct {
	ID    string    `json:"id"`
	Time  time.Time `json:"time"`
	Value T         `json:"value"`
}

var errTooLarge = fmt.Errorf("the message is over the limit of %d KiB as JSON", blobs.MaxMessageBytes>>10)

func encodeMessage[T any](item Item[T]) (*blobs.Record, error) {
	if size, ok := plainSize(item.Value); ok && size > blobs.MaxMessageBytes {
		return nil, errTooLarge
	}
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	// It goes by pointer, so that a MarshalJSON with a pointer receiver is used.
	if err := guarded(func() error { return encoder.Encode(&storedMessage[T]{item.ID, item.Time.UTC(), item.Value}) }); err != nil {
		return nil, fmt.Errorf("the message cannot be saved: %w", err)
	}
	if buf.Len() > blobs.MaxMessageBytes {
		return nil, errTooLarge
	}
	return blobs.NewRecord(bytes.TrimSpace(buf.Bytes())), nil
}

// sizeOf returns what a value counts against [QueueOptions.MaxBytes].
func sizeOf[T any](v T) int {
	if size, ok := plainSize(v); ok {
		return size
	}
	encoded, _ := json.Marshal(v) // Without a store, a value that fails here is the sink's to reject.
	return len(encoded)
}

// plainSize returns the length of a string or a []byte, and false for other values.
func plainSize[T any](v T) (int, bool) {
	switch v := any(v).(type) {
	case string:
		return len(v), true
	case []byte:
		return len(v), true
	}
	return 0, false
}

func decodeMessage[T any](r *blobs.Record) (message[T], error) {
	var stored storedMessage[T]
	if err := decodeStrictly(r.Data(), &stored); err != nil {
		return message[T]{}, fmt.Errorf("does not decode as %s: %w", reflect.TypeFor[T](), err)
	}
	preferFloats(reflect.ValueOf(&stored.Value).Elem())
	return message[T]{Item[T](stored), r}, nil
}

// decodeStrictly refuses unknown fields: after a field has been renamed, a lax
// decoder would deliver empty messages and then delete the real ones.
func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	return guarded(func() error { return decoder.Decode(into) })
}

// preferFloats turns each json.Number in an interface into the usual float64,
// unless that would change the digits of an integer.
func preferFloats(v reflect.Value) {
	if implements[json.Unmarshaler](v.Type()) {
		return
	}
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return
		}
		if v.Kind() == reflect.Pointer || v.Elem().Type() != reflect.TypeFor[json.Number]() {
			preferFloats(v.Elem())
		} else if f, ok := exactFloat(v.Elem().String()); ok {
			v.Set(reflect.ValueOf(f))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				preferFloats(value)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			preferFloats(v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			settable := reflect.New(value.Type()).Elem()
			settable.Set(value)
			preferFloats(settable)
			v.SetMapIndex(key, settable)
		}
	}
}

func exactFloat(number string) (float64, bool) {
	f, err := strconv.ParseFloat(number, 64)
	return f, err == nil && (strings.ContainsAny(number, ".eE") || strconv.FormatFloat(f, 'f', -1, 64) == number)
}
