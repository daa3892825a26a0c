// Package blobname names the blobs of both stores. The names are part of the
// stored format: a process must find what an older one left.
package blobname

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

var validKey = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,98}[a-z0-9])?$`)

// Queue stands for a queue's name where not every string may appear: in a file
// name, an object name or a label.
type Queue string

// Of returns the first 128 bits of the name's SHA-256, in hexadecimal.
func Of(queue string) Queue {
	sum := sha256.Sum256([]byte(queue))
	return Queue(hex.EncodeToString(sum[:16]))
}

// Name returns the name of a blob, or an error for a key that flush.Store does
// not allow.
func (q Queue) Name(key string) (string, error) {
	if !validKey.MatchString(key) {
		return "", fmt.Errorf("key %.110q must be 1 to 100 of a-z, 0-9 and '-', with no '-' at either end", key)
	}
	return q.prefix() + key, nil
}

// Key is the inverse of Name. It reports false for a name that is not one of
// this queue's.
func (q Queue) Key(name string) (string, bool) {
	key, ok := strings.CutPrefix(name, q.prefix())
	return key, ok && validKey.MatchString(key)
}

func (q Queue) prefix() string { return "lastcall-" + string(q) + "-" }
