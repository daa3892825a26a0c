package check

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// zombie is SZOMB of <sys/proc.h>.
const zombie = 5

// adoptOrphans cannot be done on macOS. A process that leaves its group and loses its
// parent is out of sight there.
func adoptOrphans() error { return nil }

// processAttributes keeps the terminal's signals from the program.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

func processes() ([]process, error) {
	procs, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	var all []process
	for _, p := range procs {
		name := unix.ByteSliceToString(p.Proc.P_comm[:])
		all = append(all, process{int(p.Proc.P_pid), int(p.Eproc.Ppid), int(p.Eproc.Pgid), name, p.Proc.P_stat == zombie})
	}
	return all, err
}
