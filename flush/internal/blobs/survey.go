package blobs

import (
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// longestHold is the furthest ahead that any release sets an expiry.
const longestHold = 30 * time.Second

// survey is what a listing of the store says about the blobs of other queues.
type survey struct {
	free     []string  // Nobody holds these blobs. The oldest is first.
	obsolete []string  // These heartbeats and farewells mean nothing any more.
	nextFree time.Time // A blob that is held comes free then, unless its owner renews it.
}

// surveyor reads listings. It remembers when it first saw each key, so that an
// expiry from a clock that was far ahead holds a blob no longer than any other.
type surveyor struct{ firstSeen map[string]time.Time }

func (v *surveyor) parse(names []string, now time.Time) []key {
	keys, seen := make([]key, len(names)), make(map[string]time.Time, len(names))
	for i, name := range names {
		first, known := v.firstSeen[name]
		if !known {
			first = now
		}
		keys[i], seen[name] = parseKey(name), first
		if limit := first.Add(longestHold); keys[i].expires.After(limit) {
			keys[i].expires = limit
		}
	}
	v.firstSeen = seen
	return keys
}

func (v *surveyor) survey(names []string, now time.Time) (s survey) {
	type owner struct {
		aliveUntil     time.Time
		left, hasBlobs bool
	}
	slices.Sort(names)
	keys, owners := v.parse(names, now), map[string]owner{}
	for _, k := range keys {
		o := owners[k.owner]
		if k.kind == heartbeatKey && k.expires.After(o.aliveUntil) {
			o.aliveUntil = k.expires
		}
		o.left, o.hasBlobs = o.left || k.kind == farewellKey, o.hasBlobs || k.kind == messagesKey
		owners[k.owner] = o
	}
	for i, k := range keys {
		o := owners[k.owner]
		switch heldUntil := budget.Latest(k.expires, o.aliveUntil); {
		case k.kind != messagesKey:
			if !now.Before(k.expires) || o.left && !o.hasBlobs {
				s.obsolete = append(s.obsolete, names[i])
			}
		case o.left || !now.Before(heldUntil):
			s.free = append(s.free, names[i])
		case s.nextFree.IsZero() || heldUntil.Before(s.nextFree):
			s.nextFree = heldUntil
		}
	}
	return s
}
