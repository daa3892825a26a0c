package interop_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/coder/websocket"
	"github.com/go-logr/logr/funcr"

	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// farewell echoes one message, and at the signal says goodbye and closes.
func farewell(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return err
	}
	defer func() { _ = socket.CloseNow() }()
	kind, message, err := socket.Read(ctx)
	if err != nil {
		return err
	}
	if err := socket.Write(ctx, kind, message); err != nil {
		return err
	}
	<-webhookserver.Stopping(ctx)
	return errors.Join(
		socket.Write(ctx, websocket.MessageText, []byte("goodbye")),
		socket.Close(websocket.StatusGoingAway, "restarting"),
	)
}

func TestWebSocketSaysGoodbyeAndIsAwaited(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "60")
	t.Setenv("LASTCALL_DRAIN_DELAY", "0")
	issuer := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer issuer.Close()

	for _, scheme := range []string{"ws", "wss"} {
		t.Run(scheme, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			server := webhookserver.New(webhookserver.Options{
				Listener: listener, PlainHTTP: scheme == "ws",
				Logger: funcr.New(func(_, line string) { t.Log(line) }, funcr.Options{}),
				TLSOpts: []func(*tls.Config){func(cfg *tls.Config) {
					cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &issuer.TLS.Certificates[0], nil }
				}},
			})
			handled := make(chan error, 1)
			server.Register("/chat", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handled <- farewell(w, r) }))

			ctx, signal := context.WithCancel(t.Context())
			stopped := make(chan struct{})
			go func() {
				defer close(stopped)
				if err := server.Start(ctx); err != nil || len(handled) == 0 {
					t.Errorf("Start returned %v, with %d of 1 handlers done", err, len(handled))
				}
			}()
			defer func() { signal(); <-stopped }()

			//nolint:bodyclose // the socket owns the body
			socket, _, err := websocket.Dial(t.Context(), scheme+"://"+listener.Addr().String()+"/chat", &websocket.DialOptions{HTTPClient: issuer.Client()})
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = socket.CloseNow() }()
			expect := func(want string) {
				if _, got, err := socket.Read(t.Context()); string(got) != want {
					t.Fatalf("read %q, %v; want %q", got, err, want)
				}
			}
			if err := socket.Write(t.Context(), websocket.MessageText, []byte("hello")); err != nil {
				t.Fatal(err)
			}
			expect("hello")
			signal()
			expect("goodbye")
			if _, _, err := socket.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusGoingAway {
				t.Errorf("the socket ended with %v, want StatusGoingAway", err)
			}
			<-stopped
			if err := <-handled; err != nil {
				t.Errorf("the handler got %v", err)
			}
		})
	}
}
