package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Marks that the parent makes.
const (
	signalled     mark = "signalled"
	exited        mark = "exited"
	requestBroke  mark = "request-broke"
	eventStored   mark = "event-stored"
	leaseReleased mark = "lease-released"
	leaseTaken    mark = "lease-taken"
)

var errOverstayed = errors.New("it was still running when its grace period ended")

// process is one run of one subject.
type process struct {
	spec
	cmd    *exec.Cmd
	stderr bytes.Buffer
	done   chan struct{}
	err    error // of Wait, once done

	mu    sync.Mutex
	marks map[mark][]time.Time
}

func (l *lab) start(s spec) (*process, error) {
	namespace, err := l.client.CoreV1().Namespaces().Create(l.ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "run-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	s.Dir, s.Name, s.Grace = l.dir, namespace.Name, cmp.Or(s.Grace, 10*time.Second)
	if s.Request > 0 {
		free, err := net.Listen("tcp", address(0))
		if err != nil {
			return nil, err
		}
		s.Port = free.Addr().(*net.TCPAddr).Port
		free.Close()
	}
	encoded, encodeErr := json.Marshal(s)
	self, selfErr := os.Executable()
	p := &process{spec: s, cmd: exec.CommandContext(l.ctx, self), done: make(chan struct{}), marks: map[mark][]time.Time{}}
	// With no other variable, a bench that runs in a Pod measures the same thing.
	p.cmd.Env = []string{specVar + "=" + string(encoded)}
	p.cmd.Stderr = &p.stderr
	stdout, pipeErr := p.cmd.StdoutPipe()
	if err := errors.Join(encodeErr, selfErr, pipeErr); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.done)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			var m mark
			var nanos int64
			if _, err := fmt.Fscan(strings.NewReader(lines.Text()), &m, &nanos); err == nil {
				p.mark(m, time.Unix(0, nanos))
			}
		}
		p.err = p.cmd.Wait()
		p.mark(exited, time.Now())
	}()
	return p, nil
}

func (p *process) mark(m mark, at time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.marks[m] = append(p.marks[m], at)
}

func (p *process) count(m mark) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return float64(len(p.marks[m]))
}

// last returns the seconds from the signal to the last such mark, or infinity if
// there was none.
func (p *process) last(m mark) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.marks[m]) == 0 {
		return math.Inf(1)
	}
	return slices.MaxFunc(p.marks[m], time.Time.Compare).Sub(p.marks[signalled][0]).Seconds()
}

func (p *process) await(m mark, count float64) error {
	for timeout := time.After(time.Minute); p.count(m) < count; {
		select {
		case <-p.done:
			return fmt.Errorf("it ended (%v) before %s", p.cmd.ProcessState, m)
		case <-timeout:
			return fmt.Errorf("no %s within a minute", m)
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}

// stop does what a kubelet does: SIGTERM, and SIGKILL after the grace period.
func (p *process) stop() error {
	p.mark(signalled, time.Now())
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.done:
		return p.err
	case <-time.After(p.Grace):
		p.kill()
		delete(p.marks, exited) // not by itself
		return errOverstayed
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it has usually ended
	<-p.done
}
