package webhookserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

func TestOnlyAHandshakeThatTheClientBrokeIsLogged(t *testing.T) {
	for cause, want := range map[error]int{net.ErrClosed: 0, context.Canceled: 0, io.ErrUnexpectedEOF: 1} {
		var log logtest.Log
		fmt.Fprintln(errorLog{new(log.Logger())}, "http: TLS handshake error from 127.0.0.1:1:", cause)
		if lines := log.Lines("handshake"); len(lines) != want {
			t.Errorf("%v: logged %q, want %d line(s)", cause, lines, want)
		}
	}
}
