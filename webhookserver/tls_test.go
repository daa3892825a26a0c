package webhookserver_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

func (r *rig) wantCertificate(want string) {
	r.T.Helper()
	w := r.Wire()
	defer w.Close()
	if got := w.Conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName; got != want {
		r.T.Errorf("got the certificate %q, want %q", got, want)
	}
}

func TestCertificatesReload(t *testing.T) {
	const reads = "certwatcher_read_certificate_total"
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		r.start().wantCertificate("first")
		before := counter(t, reads)
		webtest.WriteKeyPair(t, r.opts.CertDir, "tls", "second")
		r.wantCertificate("second")
		r.wantCertificate("second")
		if got := counter(t, reads) - before; got != 1 {
			t.Errorf("%s rose by %v, want 1", reads, got)
		}

		webtest.WriteFile(t, r.opts.CertDir, "tls.key", "half written")
		r.wantCertificate("second")
		r.wantCertificate("second")
		if len(r.Log.Errors("Keeping the previous certificate", "tls.key")) != 1 {
			t.Errorf("want one complaint in:\n%s", &r.Log)
		}

		r.Signal()
		webtest.Pass(0)
		webtest.WriteKeyPair(t, r.opts.CertDir, "tls", "third")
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
				inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
					r.opts.ClientCAName = "ca.crt"
					webtest.WriteKeyPair(t, r.opts.CertDir, "ca", "clients")
					path := filepath.Join(r.opts.CertDir, file)
					expect.NoError(t, spoil(path))
					expect.Error(t, r.build(mustNotRun(t)).start().Wait(), `server "web"`, path)
				})
			})
		}
	}
}

func TestOtherFileNames(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		webtest.WriteKeyPair(t, r.opts.CertDir, "other", "other")
		r.opts.CertName, r.opts.KeyName = "other.crt", "other.key"
		r.start().wantCertificate("other")
	})
}

func TestClientCA(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
		r.opts.ClientCAName = "ca.crt"
		known, stranger := webtest.WriteKeyPair(t, r.opts.CertDir, "ca", "clients"), webtest.WriteKeyPair(t, t.TempDir(), "ca", "clients")
		r.start()
		r.presenting(known).Want(t, 200, "slept")
		expect.Error(t, r.presenting(stranger).Err)
		expect.Error(t, r.presenting().Err)
		expect.NoError(t, r.StartedChecker()(nil))
	})
}

func TestClientCAWithPlainHTTPIsRefused(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.opts.ClientCAName = "ca.crt"
		expect.Error(t, r.start().Wait(), "ClientCAName", "PlainHTTP")
	})
}

func TestGetCertificateReplacesTheFiles(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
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
		webtest.Pass(0)
		expect.Error(t, r.StartedChecker()(nil), "not reachable")
		issued.Store(new(webtest.WriteKeyPair(t, t.TempDir(), "tls", "issued")))
		expect.NoError(t, r.StartedChecker()(nil))
		r.wantCertificate("issued")
	})
}

func TestNextProtosTurnsHTTP2Off(t *testing.T) {
	for want, protos := range map[string][]string{"HTTP/2.0": nil, "HTTP/1.1": {"http/1.1"}} {
		inMemory(t, []webtest.Protocol{webtest.HTTP2TLS}, func(t *testing.T, r *rig) {
			if protos != nil {
				r.opts.TLSOpts = append(r.opts.TLSOpts, func(cfg *tls.Config) { cfg.NextProtos = protos })
			}
			r.handle("/", func(w http.ResponseWriter, req *http.Request) { webtest.Say(req.Proto)(w, req) })
			c := r.start().Client()
			c.Protocols.SetHTTP1(true)
			c.Post("/").Want(t, 200, want)
		})
	}
}

func TestHTTPOptsTurnHTTP2Off(t *testing.T) {
	for name, off := range map[string]func(*http.Server){
		"Protocols":    func(srv *http.Server) { srv.Protocols = new(http.Protocols); srv.Protocols.SetHTTP1(true) },
		"TLSNextProto": func(srv *http.Server) { srv.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){} },
		"TLSConfig":    func(srv *http.Server) { srv.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS13} },
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, []webtest.Protocol{webtest.HTTP2TLS}, func(t *testing.T, r *rig) {
				r.opts.HTTPOpts = append(r.opts.HTTPOpts, off)
				r.handle("/", func(w http.ResponseWriter, req *http.Request) { webtest.Say(req.Proto)(w, req) })
				c := r.start().Client()
				c.Protocols.SetHTTP1(true)
				c.Post("/").Want(t, 200, "HTTP/1.1")
			})
		})
	}
}

func (r *rig) presenting(certs ...tls.Certificate) webtest.Answer {
	c := r.Client()
	c.TLSClientConfig.Certificates = certs
	return c.Post("/sleep")
}

func TestTheClientCAReloads(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
		r.opts.ClientCAName = "clients.crt"
		dir := r.opts.CertDir
		first, second := webtest.WriteKeyPair(t, dir, "first", "first"), webtest.WriteKeyPair(t, dir, "second", "second")
		trust := func(names ...string) {
			var bundle []byte
			for _, name := range names {
				bundle = append(bundle, expect.Must(os.ReadFile(filepath.Join(dir, name+".crt")))...)
			}
			webtest.WriteFile(t, dir, "clients.crt", string(bundle))
		}
		trust("first")
		expect.Error(t, r.start().presenting(second).Err)

		trust("first", "second")
		r.presenting(first).Want(t, 200, "slept")
		r.presenting(second).Want(t, 200, "slept")

		webtest.WriteFile(t, dir, "clients.crt", "half written")
		r.presenting(second).Want(t, 200, "slept")
		expect.Error(t, r.presenting().Err)

		trust("second")
		expect.Error(t, r.presenting(first).Err)
	})
}

func TestWaitForCert(t *testing.T) {
	for name, before := range map[string]func(t *testing.T, dir string){
		"no folder": func(*testing.T, string) {},
		"empty files": func(t *testing.T, dir string) {
			expect.NoError(t, os.Mkdir(dir, 0o700))
			for _, file := range []string{"tls.crt", "tls.key", "ca.crt"} {
				webtest.WriteFile(t, dir, file, "")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
				dir := filepath.Join(t.TempDir(), "certs")
				before(t, dir)
				r.opts.CertDir, r.opts.ClientCAName, r.opts.WaitForCert = dir, "ca.crt", true
				r.start()
				webtest.Pass(time.Minute)
				expect.Error(t, r.StartedChecker()(nil), "not reachable", filepath.Join(dir, "ca.crt"))

				expect.NoError(t, os.MkdirAll(dir, 0o700))
				client := webtest.WriteKeyPair(t, dir, "ca", "clients")
				expect.Error(t, r.StartedChecker()(nil), "not reachable", filepath.Join(dir, "tls.crt"))
				expect.Error(t, r.presenting(client).Err)

				webtest.WriteKeyPair(t, dir, "tls", "issued")
				expect.NoError(t, r.StartedChecker()(nil))
				r.presenting(client).Want(t, 200, "slept")
				expect.Error(t, r.presenting().Err)
			})
		})
	}
}

func TestWaitForCertStillRefusesAGarbledFile(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		r.opts.WaitForCert = true
		webtest.WriteFile(t, r.opts.CertDir, "tls.key", "garbled")
		expect.Error(t, r.start().Wait(), "tls.key")
	})
}
