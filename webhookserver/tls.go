package webhookserver

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	certmetrics "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"
)

// followCertDir makes cfg use the certificate and the client CA that are in the
// files at each handshake.
func (e *endpoint) followCertDir(cfg *tls.Config) error {
	in := func(name string) string { return filepath.Join(e.opts.CertDir, name) }
	if cfg.GetCertificate == nil {
		pair := &reloaded[tls.Certificate]{
			what: "certificate", paths: []string{in(e.opts.CertName), in(e.opts.KeyName)}, parse: parseKeyPair, log: &e.log,
			onRead: countCertificateRead,
		}
		if err := pair.start(e.opts.WaitForCert); err != nil {
			return err
		}
		cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.get() }
	}
	if e.opts.ClientCAName == "" {
		return nil
	}

	authorities := &reloaded[x509.CertPool]{
		what: "client CA", paths: []string{in(e.opts.ClientCAName)}, parse: parseAuthorities, log: &e.log,
		onRead: func(error) {},
	}
	if err := authorities.start(e.opts.WaitForCert); err != nil {
		return err
	}
	cfg.ClientCAs, cfg.ClientAuth = authorities.current, tls.RequireAndVerifyClientCert
	own := cfg.GetConfigForClient
	cfg.GetConfigForClient = func(hello *tls.ClientHelloInfo) (chosen *tls.Config, err error) {
		if own != nil {
			if chosen, err = own(hello); chosen != nil || err != nil {
				return chosen, err
			}
		}
		chosen = cfg.Clone()
		chosen.ClientCAs, err = authorities.get()
		return chosen, err
	}
	return nil
}

func parseKeyPair(files [][]byte) (*tls.Certificate, error) {
	cert, err := tls.X509KeyPair(files[0], files[1])
	return &cert, err
}

func parseAuthorities(files [][]byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(files[0]) {
		return nil, errors.New("it holds no PEM certificate")
	}
	return pool, nil
}

// countCertificateRead keeps the metrics of controller-runtime's server.
func countCertificateRead(err error) {
	certmetrics.ReadCertificateTotal.Inc()
	if err != nil {
		certmetrics.ReadCertificateErrors.Inc()
	}
}

// reloaded is a value that follows its files. It looks at them at each use, which
// costs little beside a handshake. certwatcher cannot follow a CA or wait for a
// missing file, and its inotify descriptor takes milliseconds to close at the exit.
type reloaded[T any] struct {
	what   string
	paths  []string
	parse  func(files [][]byte) (*T, error)
	onRead func(error)  // It is told of each read that found a change or failed.
	log    *logr.Logger // It is set by the time of the first get.

	mu        sync.Mutex
	files     [][]byte // what current was made from
	current   *T
	complaint string // the last error logged
}

var errEmptyFile = errors.New("the file is empty")

// start reads the files for the first time.
func (r *reloaded[T]) start(mayBeAbsent bool) error {
	_, err := r.load()
	if mayBeAbsent && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errEmptyFile)) {
		return nil
	}
	return err
}

// get keeps the last good value while the files are bad, as they are halfway
// through a rotation. It fails only if they have never been good.
func (r *reloaded[T]) get() (*T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, err := r.load()
	switch {
	case r.current == nil:
		return nil, err
	case err == nil:
		r.complaint = ""
	case err.Error() != r.complaint:
		r.complaint = err.Error()
		r.log.Error(err, "Keeping the previous certificate")
	}
	if changed {
		r.log.Info("Reloaded the certificate", "path", r.paths[0])
	}
	return r.current, nil
}

func (r *reloaded[T]) load() (changed bool, err error) {
	files, err := r.read()
	if err == nil && slices.EqualFunc(files, r.files, bytes.Equal) {
		return false, nil
	}
	var value *T
	if err == nil {
		if value, err = r.parse(files); err != nil {
			err = fmt.Errorf("%s: %w", r.loading(), err)
		}
	}
	if r.onRead(err); err != nil {
		return false, err
	}
	r.files, r.current = files, value
	return true, nil
}

// read fails with a bare *fs.PathError, because os.IsNotExist does not unwrap.
func (r *reloaded[T]) read() (files [][]byte, err error) {
	for _, path := range r.paths {
		content, err := os.ReadFile(path)
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err
		} else if err == nil && len(bytes.TrimSpace(content)) == 0 {
			err = errEmptyFile
		}
		if err != nil {
			return nil, &fs.PathError{Op: r.loading() + ": read", Path: path, Err: err}
		}
		files = append(files, content)
	}
	return files, nil
}

func (r *reloaded[T]) loading() string {
	return fmt.Sprintf("loading the %s from %s", r.what, strings.Join(r.paths, " and "))
}
