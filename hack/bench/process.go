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
	signalled    mark = "signalled" // or, with a preStop sleep, the start of that
	exited       mark = "exited"
	requestBroke mark = "request-broke"
	eventStored  mark = "event-stored"
	succeeded    mark = "succeeded" // the standby has reconciled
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

// start runs a child, in a new namespace unless the spec names one.
func (l *lab) start(s spec) (*process, error) {
	if s.Name == "" {
		namespace, err := l.client.CoreV1().Namespaces().Create(l.ctx,
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "run-"}}, metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		s.Name = namespace.Name
	}
	s.Dir, s.Grace = l.dir, cmp.Or(s.Grace, 10*time.Second)
	if s.Request > 0 || s.Receiver != "" {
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

// first returns the time of the first such mark, which must exist.
func (p *process) first(m mark) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.marks[m][0]
}

// stop does what a kubelet does: any preStop sleep, SIGTERM, and SIGKILL at the
// end of the grace period.
func (p *process) stop() error {
	p.mark(signalled, time.Now())
	graceEnds := time.After(p.Grace)
	if p.Subject.Careful {
		time.Sleep(p.DrainDelay)
	}
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.done:
		return p.err
	case <-graceEnds:
		p.kill()
		delete(p.marks, exited) // not by itself
		return errOverstayed
	}
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it has usually ended
	<-p.done
}
