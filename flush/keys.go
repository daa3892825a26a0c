package flush

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The keys in a store are at version 2, which docs/handover.md describes:
//
//	ORDER-NONCE               messages that any queue may take
//	ORDER-NONCE-EXPIRY        messages that a queue of the first release has claimed
//	ORDER-OWNERNONCE-EXPIRY   messages that OWNER is delivering
//	alive-OWNER-EXPIRY        a heartbeat: OWNER keeps all its blobs until then
//	left-OWNER-EXPIRY         a farewell: OWNER's blobs are free at once
//
// Version 1 had only the first two. Every key still has their shape, and the
// last two hold a blob with no messages. So the first release waits for each
// expiry, delivers what is there, and deletes the rest.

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

type blobKey struct {
	kind    keyKind
	order   int64 // Unix nanoseconds of the first message, so keys sort oldest first
	owner   string
	nonce   string
	expires time.Time // in whole seconds
}

// newKey returns a key for messages that nobody else has. With no owner, any
// queue may take them.
func newKey(order int64, owner string) blobKey {
	k := blobKey{order: order, owner: owner, nonce: randomName()}
	if owner != "" {
		k.expires = newExpiry()
	}
	return k
}

func newExpiry() time.Time { return time.Unix(time.Now().Add(leaseTime).Unix(), 0) }

func (k blobKey) String() string {
	first := string(k.kind)
	if k.kind == messagesKey {
		first = fmt.Sprintf("%019d", k.order)
	}
	key := first + "-" + k.owner + k.nonce
	if !k.expires.IsZero() {
		key += "-" + strconv.FormatInt(k.expires.Unix(), 10)
	}
	return key
}

// parseKey takes a key that it cannot read for one with free messages, so that
// the blob is opened, and delivered or reported.
func parseKey(text string) (k blobKey) {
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
