package flush

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"
)

// blobVersion is the version of a blob's content, which docs/handover.md
// describes. Every later release must read every earlier version.
const blobVersion = 1

// maxMessageBytes bounds a message as JSON, with its ID and time. It must fit a Secret.
const maxMessageBytes = 900 << 10

var errMessageTooLarge = fmt.Errorf("a message is over the limit of %d KiB", maxMessageBytes>>10)

type storedMessage[T any] struct {
	ID    string    `json:"id"`
	Time  time.Time `json:"time"`
	Value T         `json:"value"`
}

func encodeMessage[T any](item Item[T]) ([]byte, error) {
	if size, ok := plainSize(item.Value); ok && size > maxMessageBytes {
		return nil, errMessageTooLarge
	}
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	// By pointer, so that a MarshalJSON with a pointer receiver is used.
	if err := guarded(func() error { return encoder.Encode(&storedMessage[T]{item.ID, item.Time.UTC(), item.Value}) }); err != nil {
		return nil, err
	}
	if buf.Len() > maxMessageBytes {
		return nil, errMessageTooLarge
	}
	return bytes.TrimSpace(buf.Bytes()), nil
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

func sizeOfRecords(records []*record) (size int) {
	for _, r := range records {
		size += len(r.encoded)
	}
	return size
}

func encodeBlob(records []*record) []byte {
	list := append(make([]byte, 0, sizeOfRecords(records)+len(records)+2), '[')
	for i, r := range records {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, r.encoded...)
	}
	list = append(list, ']')
	head := fmt.Appendf(nil, `{"version":%d,"crc32":%d,"messages":`, blobVersion, crc32.ChecksumIEEE(list))
	return slices.Concat(head, list, []byte("}"))
}

// blobContent is a blob's messages, sorted by whether this program can read them.
type blobContent[T any] struct {
	items      []storedItem[T]
	unreadable []*record
	why        error // the first of those does not decode
}

// decodeBlob returns an error if it finds no message that it can read.
func decodeBlob[T any](blob []byte) (content blobContent[T], err error) {
	var envelope struct {
		Version  int             `json:"version"`
		CRC32    uint32          `json:"crc32"`
		Messages json.RawMessage `json:"messages"`
	}
	err = json.Unmarshal(blob, &envelope)
	var raw []json.RawMessage
	switch {
	case envelope.Version > blobVersion:
		return content, fmt.Errorf("it has format version %d, and this release reads up to %d", envelope.Version, blobVersion)
	case err != nil || envelope.Version < 1 || crc32.ChecksumIEEE(envelope.Messages) != envelope.CRC32 ||
		json.Unmarshal(envelope.Messages, &raw) != nil:
		return content, errors.New("it is damaged")
	}
	for i, message := range raw {
		var stored storedMessage[T]
		if err := decodeStrictly(message, &stored); err != nil {
			content.unreadable = append(content.unreadable, &record{encoded: message})
			content.why = cmp.Or(content.why, fmt.Errorf("message %d does not decode as %T: %w", i+1, stored.Value, err))
			continue
		}
		content.items = append(content.items, storedItem[T]{stored.Value, &record{encoded: message, id: stored.ID, time: stored.Time}})
	}
	if len(content.items) == 0 {
		return content, content.why
	}
	return content, nil
}

// decodeStrictly refuses unknown fields: after a field has been renamed, a lax
// decoder would deliver empty messages and then delete the real ones.
func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return guarded(func() error { return decoder.Decode(into) })
}
