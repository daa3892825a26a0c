package blobs

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// version is that of a blob's content. Every later release must read every
// earlier version. Version 1 is
//
//	{"version":1,"crc32":CRC,"messages":[MESSAGE,...]}
//
// where CRC is the IEEE checksum of the bytes of the array, with its brackets.
const version = 1

func encode(records []*Record) []byte {
	list := append(make([]byte, 0, sizeOf(records)+len(records)+2), '[')
	for i, r := range records {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, r.data...)
	}
	list = append(list, ']')
	head := fmt.Appendf(nil, `{"version":%d,"crc32":%d,"messages":`, version, crc32.ChecksumIEEE(list))
	return slices.Concat(head, list, []byte("}"))
}

func decode(blob []byte) ([]*Record, error) {
	var envelope struct {
		Version  int             `json:"version"`
		CRC32    uint32          `json:"crc32"`
		Messages json.RawMessage `json:"messages"`
	}
	err := json.Unmarshal(blob, &envelope)
	var messages []json.RawMessage
	switch {
	case envelope.Version > version:
		return nil, fmt.Errorf("it has format version %d, and this release reads up to %d", envelope.Version, version)
	case err != nil || envelope.Version < 1 || crc32.ChecksumIEEE(envelope.Messages) != envelope.CRC32 ||
		json.Unmarshal(envelope.Messages, &messages) != nil:
		return nil, errors.New("it is damaged")
	}
	records := make([]*Record, len(messages))
	for i, message := range messages {
		records[i] = NewRecord(message)
	}
	return records, nil
}
