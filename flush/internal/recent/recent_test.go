package recent

import (
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestOnlyTheOldestEntriesAreForgotten(t *testing.T) {
	var m Map[int, int]
	for key := 1; key <= 3*Capacity; key++ {
		m.Set(key, key)
		oldestKept := max(key-Capacity+1, 1)
		expect.Equal(t, "an entry within the capacity", m.Get(oldestKept), oldestKept)
		expect.Equal(t, "an entry past twice the capacity", m.Get(key-2*Capacity), 0)
	}
}

func TestAnOlderValueDoesNotComeBack(t *testing.T) {
	var m Map[int, string]
	for key := range Capacity + 1 {
		m.Set(key, "old")
	}
	m.Set(0, "new")
	expect.Equal(t, "after Set", m.Get(0), "new")
	m.Delete(0)
	expect.Equal(t, "after Delete", m.Get(0), "")
}
