//go:build linux || darwin

package check

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
)

// All ids have the same length, so that none is part of another.
const idDigits = 10

// ids issues the words that stand for {id}, and follows them to the receiver. They
// are letters and digits, which no encoding of text changes.
type ids struct {
	prefix string // It is random, so that an id from an earlier check does not count.
	follow bool

	mu       sync.Mutex
	issued   int
	awaited  map[string]struct{} // An id is forgotten when it arrives, or its request fails.
	accepted int
	arrived  int
}

func newIDs(follow bool) *ids {
	return &ids{prefix: "lc" + strings.ToLower(rand.Text()[:8]), follow: follow, awaited: map[string]struct{}{}}
}

// issue returns a new id. With await, it may arrive even before its request is answered.
func (s *ids) issue(await bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.issued++
	id := fmt.Sprintf("%s%0*d", s.prefix, idDigits, s.issued)
	if await && s.follow {
		s.awaited[id] = struct{}{}
	}
	return id
}

// answered notes whether the program took the work. If not, it owes nothing.
func (s *ids) answered(id string, accepted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if accepted {
		s.accepted++
	} else {
		delete(s.awaited, id)
	}
}

// arrive notes each id that is anywhere in text.
func (s *ids) arrive(text []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.awaited)
	for _, rest := range bytes.Split(text, []byte(s.prefix))[1:] {
		delete(s.awaited, s.prefix+string(rest[:min(len(rest), idDigits)]))
	}
	s.arrived += before - len(s.awaited)
}

// delivery says what became of the work that the program accepted.
type delivery struct{ accepted, arrived, missing int }

// delivery is right once every request has ended.
func (s *ids) delivery() delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return delivery{accepted: s.accepted, arrived: s.arrived, missing: len(s.awaited)}
}
