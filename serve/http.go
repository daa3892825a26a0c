package serve

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/lastcall-k8s/lastcall/internal/httpdrain"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// HTTP returns a server that serves srv on l, and stops it without breaking a
// request. It replaces the calls of ListenAndServe and Shutdown. If l is nil, the
// server listens on srv.Addr. It speaks TLS if srv.TLSConfig has a certificate.
// A TLSConfig that checks clients and has no certificate is an error.
//
// Every setting of srv holds, and may be changed until the server starts. The
// functions given to srv.RegisterOnShutdown start soon after the drain delay. Requests
// keep a live context until the drain is cut, unless srv.BaseContext ends it sooner.
//
// The program should not call srv.Shutdown or srv.Close. Before the signal, that
// counts as a failure of the server, and the error matches [http.ErrServerClosed].
func HTTP(name string, srv *http.Server, l net.Listener) *Server {
	var err error
	if srv == nil {
		err = errors.New("the http.Server is nil")
	}
	return newServer(name, httpdrain.New(srv, httpdrain.Options{Listener: l, Configure: httpdrain.TLSFromServer}), err)
}

// EndAtSignal returns a handler that cancels the context of h's requests at the
// signal. It is for endless streams, which would otherwise last until the drain is cut.
// Other requests should be left to finish, so wrap only the routes that stream.
//
// It works on a server from [HTTP], on a webhookserver.Server, and on a
// controller-runtime manager.Server that was added to lastcall's manager.
// Anywhere else it changes nothing.
func EndAtSignal(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		if window.IsStopping(ctx) {
			cancel(window.ErrShuttingDown)
		}
		go func() {
			select {
			case <-window.Stopping(ctx):
				cancel(window.ErrShuttingDown)
			case <-ctx.Done():
			}
		}()
		h.ServeHTTP(w, r.WithContext(ctx))
	})
}
