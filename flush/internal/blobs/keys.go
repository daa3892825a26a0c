package blobs

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The keys in a store are at version 2:
//
//	ORDER-NONCE               messages that any queue may take
//	ORDER-NONCE-EXPIRY        messages that a queue of the first release has claimed
//	ORDER-OWNERNONCE-EXPIRY   messages that OWNER is delivering
//	alive-OWNER-EXPIRY        a heartbeat: OWNER keeps all its blobs until then
//	left-OWNER-EXPIRY         a farewell: OWNER's blobs are free at once
//
// ORDER is the Unix time of the first message in nanoseconds, in 19 digits. OWNER
// and NONCE are 16 random characters each. EXPIRY is in Unix seconds. Heartbeats
// and farewells are blobs with no messages, and any queue deletes those that have
// expired. Version 1 had only the first two kinds.

const (
	// leaseTime is how long a new blob or a heartbeat keeps other queues away.
	leaseTime = 24 * time.Second
	// renewBefore is how long before the expiry a heartbeat is due. It also
	// covers clocks that differ, and a store that is out of reach.
	renewBefore = 16 * time.Second
)

// keyKind is the first part of a key that holds no messages.
type keyKind string

const (
	messagesKey  keyKind = ""
	heartbeatKey keyKind = "alive"
	farewellKey  keyKind = "left"
)

type key struct {
	kind    keyKind
	order   int64 // Unix nanoseconds of the first message, so keys sort oldest first
	owner   string
	nonce   string
	expires time.Time // in whole seconds
}

// newKey returns a key for messages that nobody else has. With no owner, any
// queue may take them.
func newKey(order int64, owner string) key {
	k := key{order: order, owner: owner, nonce: RandomName()}
	if owner != "" {
		k.expires = newExpiry()
	}
	return k
}

func newExpiry() time.Time { return time.Unix(time.Now().Add(leaseTime).Unix(), 0) }

func (k key) String() string {
	first := string(k.kind)
	if k.kind == messagesKey {
		first = fmt.Sprintf("%019d", k.order)
	}
	text := first + "-" + k.owner + k.nonce
	if !k.expires.IsZero() {
		text += "-" + strconv.FormatInt(k.expires.Unix(), 10)
	}
	return text
}

// parseKey takes a key that it cannot read for one with free messages, so that
// the blob is opened, and delivered or reported.
func parseKey(text string) (k key) {
	first, rest, _ := strings.Cut(text, "-")
	name, expiry, _ := strings.Cut(rest, "-")
	if seconds, err := strconv.ParseInt(expiry, 10, 64); err == nil {
		k.expires = time.Unix(seconds, 0)
	}
	if kind := keyKind(first); (kind == heartbeatKey || kind == farewellKey) && len(name) == nameLength && !k.expires.IsZero() {
		k.kind, k.owner = kind, name
		return k
	}
	k.order, _ = strconv.ParseInt(first, 10, 64)
	k.nonce = name
	if len(name) == 2*nameLength {
		k.owner, k.nonce = name[:nameLength], name[nameLength:]
	}
	return k
}

const nameLength = 16

// RandomName returns 80 random bits as lower-case letters and digits.
func RandomName() string { return strings.ToLower(rand.Text()[:nameLength]) }
