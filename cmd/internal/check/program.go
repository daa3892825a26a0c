//go:build linux || darwin

package check

import (
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// outputPatience limits the wait for the end of the output, which a process that
// could not be found may hold open.
const outputPatience = time.Second

// program is the command under test. Its first process stands for PID 1 of a container.
type program struct {
	first  *os.Process
	family family
	isGo   bool

	exited chan struct{} // It is closed when the first process has ended, and exit is set.
	exit   exit

	pipe   *os.File
	copied chan struct{} // It is closed when the output has ended.
	tail   tail
}

type exit struct {
	at     time.Time
	status syscall.WaitStatus
}

func (e exit) String() string {
	if e.status.Signaled() {
		return "ended by " + unix.SignalName(e.status.Signal())
	}
	return fmt.Sprint("exit code ", e.status.ExitStatus())
}

// startProgram adds env to the environment. The caller must call close.
func startProgram(command, env []string) (*program, error) {
	family, err := newFamily()
	if err != nil {
		return nil, err
	}
	// With a pipe of its own, exec.Cmd would wait for every process that holds it.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), env...), writer, writer, processAttributes()
	if err := cmd.Start(); err != nil {
		reader.Close()
		return nil, fmt.Errorf("the program did not start: %w", err)
	}
	family.first = cmd.Process.Pid
	_, notGo := buildinfo.ReadFile(cmd.Path)
	p := &program{first: cmd.Process, family: family, isGo: notGo == nil, exited: make(chan struct{}), pipe: reader, copied: make(chan struct{})}
	go func() {
		defer close(p.copied)
		_, _ = io.Copy(&p.tail, reader)
	}()
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // The status says more than the error.
		p.exit = exit{time.Now(), cmd.ProcessState.Sys().(syscall.WaitStatus)}
	}()
	return p, nil
}

func (p *program) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// kill ends all of the program's processes. It may be called again.
func (p *program) kill() error {
	_ = p.first.Kill() // It may have ended already.
	<-p.exited
	return p.family.kill()
}

// close kills the program, and returns the last lines of its output.
func (p *program) close() ([]string, error) {
	err := p.kill()
	_ = p.pipe.SetReadDeadline(time.Now().Add(outputPatience))
	<-p.copied
	p.pipe.Close()
	return p.tail.lines(), err
}
