package webtest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// Protocol is one of the four ways to reach a server.
type Protocol struct {
	Name       string
	TLS, HTTP2 bool
}

// The protocols, and sets of them.
var (
	HTTP1    = Protocol{"http1", false, false}
	HTTP1TLS = Protocol{"http1-tls", true, false}
	HTTP2    = Protocol{"http2", false, true}
	HTTP2TLS = Protocol{"http2-tls", true, true}

	All       = []Protocol{HTTP1, HTTP1TLS, HTTP2, HTTP2TLS}
	HTTP1Only = All[:2]
	HTTP2Only = All[2:]
	TLSOnly   = []Protocol{HTTP1TLS, HTTP2TLS}
)

// DialFunc fits http.Transport.
type DialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

// DialTo reaches l, whatever address it is asked for.
func DialTo(l net.Listener) DialFunc {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, l.Addr().Network(), l.Addr().String())
	}
}

func (p Protocol) clientTLS() *tls.Config {
	cfg := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}}
	if p.HTTP2 {
		cfg.NextProtos = []string{"h2"}
	}
	return cfg
}

// URL returns the address of a path.
func (p Protocol) URL(path string) string {
	if p.TLS {
		return "https://server" + path
	}
	return "http://server" + path
}

// NewServer returns a server for the protocol, with no timeouts. With TLS, its
// TLSConfig has a certificate.
func (p Protocol) NewServer(t testing.TB, handler http.Handler) *http.Server {
	srv := &http.Server{Handler: handler}
	if p.TLS {
		srv.TLSConfig = &tls.Config{Certificates: []tls.Certificate{WriteKeyPair(t, t.TempDir(), "tls", "first")}}
		return srv
	}
	srv.Protocols = new(http.Protocols)
	srv.Protocols.SetHTTP1(true)
	srv.Protocols.SetUnencryptedHTTP2(true)
	return srv
}

// WriteKeyPair writes name.crt and name.key, self-signed and valid on both clocks.
func WriteKeyPair(t testing.TB, dir, name, subject string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: subject}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(1, 0, 0)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	expect.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	expect.NoError(t, err)
	WriteFile(t, dir, name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	WriteFile(t, dir, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	return tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: key}
}

// WriteFile writes a file, or stops the test.
func WriteFile(t testing.TB, dir, name, content string) {
	expect.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}
