package main

import (
	"errors"
	"testing"
	"time"
)

func TestCheckFailsOnEachWrongCount(t *testing.T) {
	right := map[trouble]counts{
		chatSlow:           {sent: kills, delivered: kills, ceiling: 9 * time.Second, exitAfter: 4 * time.Second},
		killedWithChatDown: {sent: kills, delivered: kills, ceiling: 9 * time.Second, exitCode: -1},
		chatDown:           {sent: kills, abandoned: kills, ceiling: 9 * time.Second, exitAfter: 9 * time.Second, exitCode: 1},
	}
	faults := map[string]func(*counts){
		"a kill was missed":     func(c *counts) { c.sent-- },
		"a delivery is off":     func(c *counts) { c.delivered-- },
		"a message came twice":  func(c *counts) { c.repeated++ },
		"a loss is misreported": func(c *counts) { c.abandoned-- },
		"a request failed":      func(c *counts) { c.failures = []error{errors.New("reset")} },
		"the other exit code":   func(c *counts) { c.exitCode = 1 - c.exitCode },
		"SIGKILL, or none":      func(c *counts) { c.exitCode = -1 - min(c.exitCode, 0) },
		"a late exit":           func(c *counts) { c.exitAfter = 11 * time.Second },
		"no ceiling was logged": func(c *counts) { c.ceiling = 0 },
	}
	for trouble, c := range right {
		if err := c.check(trouble); err != nil {
			t.Errorf("trouble %d: %v", trouble, err)
		}
		for name, fault := range faults {
			wrong := c
			fault(&wrong)
			if wrong.check(trouble) == nil {
				t.Errorf("trouble %d: the check passes although %s", trouble, name)
			}
		}
	}
}
