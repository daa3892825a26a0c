package flush

import (
	"slices"
	"time"
)

// survey is what a listing of the store says about the blobs of other queues.
type survey struct {
	free     []string  // blobs that nobody holds, oldest first
	obsolete []string  // heartbeats and farewells that mean nothing any more
	nextFree time.Time // when a blob that is held comes free, unless its owner renews it
}

func surveyKeys(keys []string, now time.Time) (s survey) {
	type owner struct {
		aliveUntil     time.Time
		left, hasBlobs bool
	}
	keys = slices.Sorted(slices.Values(keys))
	parsed, owners := make([]blobKey, len(keys)), map[string]owner{}
	for i, text := range keys {
		k := parseKey(text)
		o := owners[k.owner]
		if k.kind == heartbeatKey {
			o.aliveUntil = latest(o.aliveUntil, k.expires)
		}
		o.left, o.hasBlobs = o.left || k.kind == farewellKey, o.hasBlobs || k.kind == messagesKey
		parsed[i], owners[k.owner] = k, o
	}
	for i, k := range parsed {
		o := owners[k.owner]
		switch heldUntil := latest(k.expires, o.aliveUntil); {
		case k.kind != messagesKey:
			if !now.Before(k.expires) || o.left && !o.hasBlobs {
				s.obsolete = append(s.obsolete, keys[i])
			}
		case o.left || !now.Before(heldUntil):
			s.free = append(s.free, keys[i])
		default:
			s.nextFree = earliest(s.nextFree, heldUntil)
		}
	}
	return s
}
