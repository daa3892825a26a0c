package webhookserver_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

var tlsOnly = []protocol{http1TLS, http2TLS}

func (r *rig) wantCertificate(want string) {
	r.t.Helper()
	w := r.wire()
	defer w.Close()
	if got := w.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
		r.t.Errorf("got the certificate %q, want %q", got, want)
	}
}

func TestCertificatesReload(t *testing.T) {
	const reads = "certwatcher_read_certificate_total"
	t.Setenv(window.DrainDelayVar, "2")
	inMemory(t, []protocol{http1TLS}, func(t *testing.T, r *rig) {
		r.start().wantCertificate("first")
		before := counter(t, reads)
		writeKeyPair(t, r.opts.CertDir, "tls", "second")
		r.wantCertificate("second")
		r.wantCertificate("second")
		if got := counter(t, reads) - before; got != 1 {
			t.Errorf("%s rose by %v, want 1", reads, got)
		}

		writeFile(t, r.opts.CertDir, "tls.key", "half written")
		r.wantCertificate("second")
		r.wantCertificate("second")
		if len(r.log.Errors("Keeping the previous certificate", "tls.key")) != 1 {
			t.Errorf("want one complaint in:\n%s", &r.log)
		}

		r.signal()
		pass(0)
		writeKeyPair(t, r.opts.CertDir, "tls", "third")
		r.wantCertificate("third")
	})
}

func TestBadFilesAreNamedAtOnce(t *testing.T) {
	for _, file := range []string{"tls.crt", "tls.key", "ca.crt"} {
		for name, spoil := range map[string]func(string) error{
			"missing": os.Remove,
			"garbled": func(path string) error { return os.WriteFile(path, []byte("garbled"), 0o600) },
		} {
			t.Run(name+" "+file, func(t *testing.T) {
				inMemory(t, []protocol{http1TLS}, func(t *testing.T, r *rig) {
					r.opts.ClientCAName = "ca.crt"
					writeKeyPair(t, r.opts.CertDir, "ca", "clients")
					path := filepath.Join(r.opts.CertDir, file)
					expect.NoError(t, spoil(path))
					expect.Error(t, r.build(mustNotRun(t)).start().wait(), `server "web"`, path)
				})
			})
		}
	}
}

func TestOtherFileNames(t *testing.T) {
	inMemory(t, []protocol{http1TLS}, func(t *testing.T, r *rig) {
		writeKeyPair(t, r.opts.CertDir, "other", "other")
		r.opts.CertName, r.opts.KeyName = "other.crt", "other.key"
		r.start().wantCertificate("other")
	})
}

func TestClientCA(t *testing.T) {
	inMemory(t, tlsOnly, func(t *testing.T, r *rig) {
		r.opts.ClientCAName = "ca.crt"
		known, stranger := writeKeyPair(t, r.opts.CertDir, "ca", "clients"), writeKeyPair(t, t.TempDir(), "ca", "clients")
		r.start()
		presenting := func(certs ...tls.Certificate) answer {
			c := r.client()
			c.TLSClientConfig.Certificates = certs
			return c.post("/sleep")
		}
		presenting(known).want(t, 200, "slept")
		expect.Error(t, presenting(stranger).err)
		expect.Error(t, presenting().err)
		expect.NoError(t, r.StartedChecker()(nil))
	})
}

func TestClientCAWithPlainHTTPIsRefused(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.opts.ClientCAName = "ca.crt"
		expect.Error(t, r.start().wait(), "ClientCAName", "PlainHTTP")
	})
}

func TestGetCertificateReplacesTheFiles(t *testing.T) {
	inMemory(t, tlsOnly, func(t *testing.T, r *rig) {
		var issued atomic.Pointer[tls.Certificate]
		r.opts.CertDir = "absent"
		r.opts.TLSOpts = append(r.opts.TLSOpts, func(cfg *tls.Config) {
			cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				if cert := issued.Load(); cert != nil {
					return cert, nil
				}
				return nil, errors.New("not issued yet")
			}
		})
		r.start()
		pass(0)
		expect.Error(t, r.StartedChecker()(nil), "not reachable")
		issued.Store(new(writeKeyPair(t, t.TempDir(), "tls", "issued")))
		expect.NoError(t, r.StartedChecker()(nil))
		r.wantCertificate("issued")
	})
}

func TestNextProtosTurnsHTTP2Off(t *testing.T) {
	for want, protos := range map[string][]string{"HTTP/2.0": nil, "HTTP/1.1": {"http/1.1"}} {
		inMemory(t, []protocol{http2TLS}, func(t *testing.T, r *rig) {
			if protos != nil {
				r.opts.TLSOpts = append(r.opts.TLSOpts, func(cfg *tls.Config) { cfg.NextProtos = protos })
			}
			r.handle("/", func(w http.ResponseWriter, req *http.Request) { say(req.Proto)(w, req) })
			c := r.start().client()
			c.Protocols.SetHTTP1(true)
			c.post("/").want(t, 200, want)
		})
	}
}
