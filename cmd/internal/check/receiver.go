//go:build linux || darwin

package check

import (
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	// Around the stop, a call takes slowCall. That is longer than the default lag, so
	// a program that only sleeps through the lag exits with calls under way.
	slowCall = 4 * time.Second
	// slowLead is how long before the deletion calls become slow.
	slowLead = time.Second

	maxCallBytes = 64 << 20
)

// receiver plays the destination of the program's notifications.
type receiver struct {
	ids  *ids
	slow func() bool // It reports whether a call that begins now is slow.
}

// listen serves at address until stop is called.
func (r receiver) listen(address string) (stop func() error, err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("the receiver cannot listen: %w", err)
	}
	server := &http.Server{Handler: r, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // It ends with ErrServerClosed.
	return server.Close, nil
}

func (r receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	slow := r.slow()
	body, err := readCall(w, req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if slow {
		_ = sleep.For(req.Context(), slowCall)
	}
	if req.Context().Err() != nil {
		return // The sender has not waited, so it cannot know that the call arrived.
	}
	r.ids.arrive([]byte(req.RequestURI))
	r.ids.arrive(body)
	// Telegram's clients need this body. Those of Slack and of plain HTTP accept it.
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"ok":true}`)
}

func readCall(w http.ResponseWriter, req *http.Request) (body []byte, err error) {
	reader := req.Body
	if req.Header.Get("Content-Encoding") == "gzip" {
		if reader, err = gzip.NewReader(reader); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(http.MaxBytesReader(w, reader, maxCallBytes))
}
