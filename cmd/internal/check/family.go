//go:build linux || darwin

package check

import (
	"fmt"
	"os"
	"syscall"
	"time"
)

// killPatience limits the wait for processes that were sent SIGKILL.
const killPatience = 10 * time.Second

// process is an entry of the system's table of processes.
type process struct {
	pid, parent, group int
	name               string
	ended              bool // Only its exit status is left, for its parent to collect.
}

// family finds the program's processes: those in the first one's process group, and
// all that descend from them or from this process.
type family struct {
	first int
	// strangers are what descended from this process before the program began. A shell
	// that replaces itself with this command leaves its background jobs here.
	strangers map[int]bool
}

func newFamily() (family, error) {
	if err := adoptOrphans(); err != nil {
		return family{}, fmt.Errorf("it cannot follow the program's processes: %w", err)
	}
	f := family{first: -1, strangers: map[int]bool{}}
	earlier, err := f.members()
	for _, p := range earlier {
		f.strangers[p.pid] = true
	}
	return f, err
}

func (f family) members() ([]process, error) {
	all, err := processes()
	if err != nil {
		return nil, fmt.Errorf("it cannot list processes: %w", err)
	}
	var members []process
	found := map[int]bool{os.Getpid(): true}
	for grown := true; grown; {
		grown = false
		for _, p := range all {
			if !found[p.pid] && !f.strangers[p.pid] && (found[p.parent] || p.group == f.first) {
				members, found[p.pid], grown = append(members, p), true, true
			}
		}
	}
	return members, nil
}

// survivors returns the members that still run, and collects the status of the others.
// So it may be called only when the first process has been waited for.
func (f family) survivors() ([]process, error) {
	members, err := f.members()
	var running []process
	for _, p := range members {
		if p.ended {
			_, _ = syscall.Wait4(p.pid, nil, syscall.WNOHANG, nil) // It fails for the child of another process.
		} else {
			running = append(running, p)
		}
	}
	return running, err
}

// kill goes on until no member is left, because one may start another meanwhile.
func (f family) kill() error {
	for deadline := time.Now().Add(killPatience); ; time.Sleep(10 * time.Millisecond) {
		running, err := f.survivors()
		switch {
		case err != nil || len(running) == 0:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("SIGKILL does not end process %d (%s)", running[0].pid, running[0].name)
		}
		for _, p := range running {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // The next round shows whether it worked.
		}
	}
}
