package httpdrain

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
)

// TLSFromServer fits [Options.Configure]. If srv.TLSConfig has a certificate, it
// returns the configuration that [http.Server.ServeTLS] would use.
func TLSFromServer(srv *http.Server) (*tls.Config, error) { return installHooks(srv).tlsConfig() }

// ChecksClients reports whether cfg is meant to keep some clients out, which plain
// HTTP would not do.
func ChecksClients(cfg *tls.Config) bool {
	return cfg != nil && (cfg.ClientAuth != tls.NoClientCert || cfg.ClientCAs != nil ||
		cfg.VerifyPeerCertificate != nil || cfg.VerifyConnection != nil)
}

func prepareTLS(srv *http.Server) (*tls.Config, error) {
	cfg := srv.TLSConfig.Clone()
	if cfg == nil || len(cfg.Certificates) == 0 && cfg.GetCertificate == nil && cfg.GetConfigForClient == nil {
		if ChecksClients(cfg) {
			return nil, errors.New("its TLSConfig checks clients, but has no certificate of its own: set Certificates or GetCertificate")
		}
		return nil, nil
	}
	http1, http2 := srv.Protocols == nil || srv.Protocols.HTTP1(), ServesHTTP2(srv)
	cfg.NextProtos = offer(offer(slices.Clone(cfg.NextProtos), "h2", http2), "http/1.1", http1)
	if !slices.Equal(cfg.NextProtos, srv.TLSConfig.NextProtos) {
		srv.TLSConfig = cfg.Clone() // Serve sets HTTP/2 up only if it finds it offered there.
	}
	return cfg, nil
}

// ServesHTTP2 reports whether srv speaks HTTP/2 over TLS. net/http documents
// three ways to turn that off.
func ServesHTTP2(srv *http.Server) bool {
	_, configured := srv.TLSNextProto["h2"]
	switch {
	case !configured && strings.Contains(os.Getenv("GODEBUG"), "http2server=0"):
		return false
	case srv.Protocols != nil:
		return srv.Protocols.HTTP2()
	default:
		return configured || srv.TLSNextProto == nil
	}
}

// offer adds protocol to the list, or takes it out.
func offer(list []string, protocol string, wanted bool) []string {
	switch {
	case !wanted:
		return slices.DeleteFunc(list, func(p string) bool { return p == protocol })
	case slices.Contains(list, protocol):
		return list
	default:
		return append(list, protocol)
	}
}
