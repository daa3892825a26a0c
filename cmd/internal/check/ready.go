//go:build linux || darwin

package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	pollInterval = 25 * time.Millisecond
	// portPatience limits one look at a port, and the wait for a port to close.
	portPatience = time.Second
)

// awaitReady returns when the readiness URL answers, and every other URL's port is open.
func (t *trial) awaitReady(ctx context.Context) error {
	// The first URL stands in for a missing --ready. A 4xx from it shows that the
	// program is up and the request is wrong, which the traffic then reports at once.
	probe, notReadyFrom := t.opts.ready, http.StatusBadRequest
	if probe == nil && len(t.opts.targets) == 0 {
		return nil
	} else if probe == nil {
		probe, notReadyFrom = &t.opts.targets[0], http.StatusInternalServerError
	}
	t.progress.show("Waiting for %s to answer", probe.name)
	last := "no answer"
	var hopeless error
	ready := poll(ctx, func() bool {
		c, status, err := probe.call(ctx, nil, t.traffic.ids.issue(false))
		if c != nil {
			c.Close()
		}
		switch hopeless = tlsMistake(err); {
		case ctx.Err() != nil, os.IsTimeout(err): // The time is up, and the try before this one says more.
		case err != nil:
			last = describe(err)
		default:
			last = describeStatus(status)
		}
		return hopeless != nil || err == nil && status < notReadyFrom
	})
	switch {
	case hopeless != nil:
		return fmt.Errorf("%s: %w", probe.name, hopeless)
	case !ready:
		return fmt.Errorf("%s was not ready within %v: %s. Check the URL, or raise --start-timeout", probe.name, t.opts.startTimeout, last)
	}
	for _, to := range t.opts.targets {
		if to.address == probe.address {
			continue
		}
		t.progress.show("Waiting for the program to listen on %s", to.address)
		if !poll(ctx, func() bool { return to.listens(ctx) }) {
			return fmt.Errorf("nothing listened on %s within %v. Check the URL, or raise --start-timeout", to.address, t.opts.startTimeout)
		}
	}
	return nil
}

// tlsMistake returns an error with advice if waiting cannot mend err.
func tlsMistake(err error) error {
	if _, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return fmt.Errorf("%w. Add --insecure to accept any certificate", err)
	}
	if _, is := errors.AsType[tls.RecordHeaderError](err); is {
		return errors.New("the program does not speak TLS there. Write http://")
	}
	return nil
}

// confirmSilence makes sure that the answers came from the program: now that it is
// gone, nothing may listen. A port that is forwarded to a container closes a moment later.
func (t *trial) confirmSilence(ctx context.Context) error {
	for deadline := time.Now().Add(portPatience); ; time.Sleep(pollInterval) {
		address, taken := answering(ctx, t.opts)
		if !taken {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another process listens on %s: it still answers after the program has ended", address)
		}
	}
}

// answering returns one of the program's addresses on which something listens.
func answering(ctx context.Context, opts options) (address string, found bool) {
	all := slices.Clone(opts.targets)
	if opts.ready != nil {
		all = append(all, *opts.ready)
	}
	for _, to := range all {
		if to.listens(ctx) {
			return to.address, true
		}
	}
	return "", false
}

func (t target) listens(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, portPatience)
	defer cancel()
	socket, err := t.dialTCP(ctx)
	if err == nil {
		socket.Close()
	}
	return err == nil
}

// poll reports whether done returned true before ctx ended.
func poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if sleep.For(ctx, pollInterval) != nil {
			return false
		}
	}
	return true
}
