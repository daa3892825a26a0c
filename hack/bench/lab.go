package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// lab is what the scenarios share.
type lab struct {
	ctx     context.Context
	runs    int // if not 0, it replaces every number of runs
	picture string
	table

	// These exist between open and close.
	dir    string
	roots  *x509.CertPool
	plane  *envtest.Environment
	client kubernetes.Interface
}

// open starts a control plane and makes a serving certificate, unless it has already.
func (l *lab) open() (err error) {
	if l.client != nil {
		return nil
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return errors.New("KUBEBUILDER_ASSETS is not set: run `make bench`")
	}
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	l.plane = &envtest.Environment{UseExistingCluster: new(false)}
	cfg, err := l.plane.Start()
	if err != nil {
		return errors.Join(fmt.Errorf("starting the control plane: %w", err), l.close())
	}
	crt, key, certErr := cert.GenerateSelfSignedCertKey(host, nil, nil)
	l.roots = x509.NewCertPool()
	l.roots.AppendCertsFromPEM(crt)
	l.dir, err = os.MkdirTemp("", "lastcall-bench")
	err = cmp.Or(err, certErr)
	for name, data := range map[string][]byte{"tls.crt": crt, "tls.key": key, "kubeconfig": l.plane.KubeConfig} {
		if err == nil {
			err = os.WriteFile(filepath.Join(l.dir, name), data, 0o600)
		}
	}
	if err != nil {
		return errors.Join(err, l.close())
	}
	l.client = kubernetes.NewForConfigOrDie(cfg)
	return nil
}

func (l *lab) close() error {
	if l.plane == nil {
		return nil
	}
	err := errors.Join(l.plane.Stop(), os.RemoveAll(l.dir))
	l.plane, l.client, l.dir = nil, nil, ""
	return err
}

// peerRuns is enough for a figure that no target depends on.
const peerRuns = 3

// times returns how often to repeat a measurement that asks for so many runs.
func (l *lab) times(runs int) int { return cmp.Or(l.runs, runs) }

// measure starts each subject on the spec, taking turns, and has drive stop it.
// lastcall gets so many runs, and the peers [peerRuns].
func (l *lab) measure(subjects []subject, runs int, s spec, drive func(*process) error) (results, error) {
	if err := l.open(); err != nil {
		return nil, err
	}
	all := results{}
	for round := range l.times(runs) {
		for _, s.Subject = range subjects {
			if s.Subject != lastcall && round >= l.times(peerRuns) {
				continue
			}
			p, err := l.start(s)
			if err != nil {
				return nil, err
			}
			err = cmp.Or(p.await(ready, 1), l.ctx.Err())
			if err == nil {
				err = drive(p)
			}
			p.kill()
			if err != nil {
				return nil, fmt.Errorf("%s: %w\n%s", s.Subject, err, &p.stderr)
			}
			all[s.Subject] = append(all[s.Subject], p)
		}
	}
	return all, nil
}

type results map[subject][]*process

// each combines one figure of each run into one for each subject.
func (r results) each(combine func([]float64) float64, figure func(*process) float64) figures {
	combined := figures{}
	for s, runs := range r {
		var values []float64
		for _, p := range runs {
			values = append(values, figure(p))
		}
		combined[s] = combine(values)
	}
	return combined
}
