package flush

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"
)

// formatVersion is that of blobs and keys; docs/handover.md describes both.
// Every later release must read every earlier version.
const formatVersion = 1

type storedMessage[T any] struct {
	ID    string    `json:"id"`
	Time  time.Time `json:"time"`
	Value T         `json:"value"`
}

func encodeMessage[T any](item Item[T]) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	// By pointer, so that a MarshalJSON with a pointer receiver is used.
	if err := guarded(func() error { return encoder.Encode(&storedMessage[T]{item.ID, item.Time.UTC(), item.Value}) }); err != nil {
		return nil, err
	}
	if buf.Len() > maxMessageBytes {
		return nil, fmt.Errorf("a message is over the limit of %d KiB", maxMessageBytes>>10)
	}
	return bytes.TrimSpace(buf.Bytes()), nil
}

func encodeBlob(messages [][]byte) []byte {
	list := bytes.Join([][]byte{[]byte("["), bytes.Join(messages, []byte(",")), []byte("]")}, nil)
	return fmt.Appendf(nil, `{"version":%d,"crc32":%d,"messages":%s}`, formatVersion, crc32.ChecksumIEEE(list), list)
}

// decodeBlob returns all of a blob's messages or none.
func decodeBlob[T any](blob []byte) ([]claimedMessage[T], error) {
	var envelope struct {
		Version  int             `json:"version"`
		CRC32    uint32          `json:"crc32"`
		Messages json.RawMessage `json:"messages"`
	}
	err := json.Unmarshal(blob, &envelope)
	var raw []json.RawMessage
	switch {
	case envelope.Version > formatVersion:
		return nil, fmt.Errorf("it has format version %d, and this release reads up to %d", envelope.Version, formatVersion)
	case err != nil || envelope.Version < 1 || crc32.ChecksumIEEE(envelope.Messages) != envelope.CRC32 ||
		json.Unmarshal(envelope.Messages, &raw) != nil:
		return nil, errors.New("it is damaged")
	}
	messages := make([]claimedMessage[T], len(raw))
	for i, message := range raw {
		var stored storedMessage[T]
		if err := decodeStrictly(message, &stored); err != nil {
			return nil, fmt.Errorf("message %d does not decode as %T: %w", i+1, stored.Value, err)
		}
		messages[i] = claimedMessage[T]{item: Item[T](stored), encoded: message}
	}
	return messages, nil
}

// decodeStrictly refuses unknown fields: after a field has been renamed, a lax
// decoder would deliver empty messages and then delete the real ones.
func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return guarded(func() error { return decoder.Decode(into) })
}

// blobKey is "ORDER-NONCE", with "-EXPIRY" added while the blob is claimed.
type blobKey struct {
	order   int64 // Unix nanoseconds of the first message, so keys sort oldest first
	nonce   string
	expires time.Time // in whole seconds; zero if unclaimed
}

// fresh returns a key that nobody else has, at the same place in the order.
func (k blobKey) fresh(expires time.Time) blobKey {
	return blobKey{k.order, randomName(), expires.Truncate(time.Second)}
}

func (k blobKey) String() string {
	key := fmt.Sprintf("%019d-%s", k.order, k.nonce)
	if !k.expires.IsZero() {
		key += "-" + strconv.FormatInt(k.expires.Unix(), 10)
	}
	return key
}

// parseKey takes a key that it cannot read for an unclaimed one, so that the
// blob is opened, and delivered or reported.
func parseKey(text string) (k blobKey) {
	order, rest, _ := strings.Cut(text, "-")
	nonce, expiry, _ := strings.Cut(rest, "-")
	k.nonce = nonce
	k.order, _ = strconv.ParseInt(order, 10, 64)
	if seconds, err := strconv.ParseInt(expiry, 10, 64); err == nil {
		k.expires = time.Unix(seconds, 0)
	}
	return k
}
