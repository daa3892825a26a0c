//go:build linux || darwin

package check

import (
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestOnlyAcceptedWorkThatIsMissingIsKept(t *testing.T) {
	s := newIDs(true)
	early, twice, refused, missing := s.issue(true), s.issue(true), s.issue(true), s.issue(true)
	s.arrive([]byte(early))
	s.answered(refused, false)
	for _, id := range []string{early, twice, missing} {
		s.answered(id, true)
	}
	fromAnotherCheck := newIDs(true).prefix + missing[len(s.prefix):]
	s.arrive([]byte(twice + "7" + twice + " " + fromAnotherCheck + " " + missing[:len(missing)-1]))
	expect.Equal(t, "delivery", s.delivery(), delivery{accepted: 3, arrived: 2, missing: 1})
}
