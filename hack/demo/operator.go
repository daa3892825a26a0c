package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
)

// operator is a running cmd/manager.
type operator struct {
	cmd    *exec.Cmd
	probes string
	line   *timeline
	log    *operatorLog

	exited    chan struct{}
	exitAfter time.Duration // from the signal; set before exited is closed
}

func startOperator(ctx context.Context, s *stage, chatURL string, line *timeline, flags ...string) (*operator, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	op := &operator{probes: free.Addr().String(), line: line, log: &operatorLog{line: line}, exited: make(chan struct{})}
	free.Close()

	op.cmd = exec.CommandContext(ctx, s.binary,
		"--kubeconfig", s.kubeconfig, "--health-probe-bind-address", op.probes, "--zap-encoder", "json",
		"--webhook-cert-path", s.webhook.LocalServingCertDir, "--webhook-port", strconv.Itoa(s.webhook.LocalServingPort),
		"--grace-period", gracePeriod.String(), "--drain-delay", drainDelay.String(),
		"--telegram-base-url", chatURL, "--telegram-chat-id", "-1001234567890")
	op.cmd.Args = append(op.cmd.Args, flags...)
	// Nothing is inherited: the user's variables may name a real chat.
	op.cmd.Env = []string{"TELEGRAM_BOT_TOKEN=" + botapi.Token}
	stderr, err := op.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := op.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(op.exited)
		op.log.read(stderr)
		_ = op.cmd.Wait() // ProcessState has the result
		select {
		case <-line.signalled:
			op.exitAfter = time.Since(line.signalAt)
			line.say("operator", "ends: %v", op.cmd.ProcessState)
		default:
		}
	}()
	return op, nil
}

// terminate does what a kubelet does: SIGTERM now, SIGKILL after the grace period.
func (op *operator) terminate() error {
	op.line.say("kubelet", "sends SIGTERM; SIGKILL follows in %v", gracePeriod)
	time.AfterFunc(gracePeriod, op.kill)
	return op.cmd.Process.Signal(syscall.SIGTERM)
}

func (op *operator) kill() {
	_ = op.cmd.Process.Kill() // it may have exited
	<-op.exited
}

func (op *operator) ready(ctx context.Context) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+op.probes+"/readyz", nil)
	if err != nil {
		return false
	}
	resp, err := (&http.Client{Timeout: gracePeriod}).Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// await polls until done, and gives up if the operator exits.
func (op *operator) await(ctx context.Context, what string, done func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		select {
		case <-op.exited:
			return false, errors.New(op.cmd.ProcessState.String())
		default:
			return done(), nil
		}
	})
	if err != nil {
		return fmt.Errorf("the operator did not %s: %w", what, err)
	}
	return nil
}
