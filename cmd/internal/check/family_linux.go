package check

import (
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the parent of each descendant that loses its own,
// so that even a daemon stays in the family.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// processAttributes keeps the terminal's signals from the program, and ends its first
// process if this one is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

func processes() ([]process, error) {
	procs, err := procfs.AllProcs()
	var all []process
	for _, proc := range procs {
		// A process that cannot be read has just gone. One whose first thread has ended
		// is shown as a zombie, though the others may still hold its sockets.
		if stat, err := proc.Stat(); err == nil {
			all = append(all, process{stat.PID, stat.PPID, stat.PGRP, stat.Comm, stat.State == "Z" && stat.NumThreads <= 1})
		}
	}
	return all, err
}
