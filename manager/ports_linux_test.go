package manager_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
)

// freeAddresses returns different addresses that nothing listens on.
func freeAddresses(host string, n int) (addresses []string) {
	for range n {
		l := expect.Must(net.Listen("tcp", host+":0"))
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses
}

func TestOnlyUnprotectedPortsAreNamed(t *testing.T) {
	// The manager's own ports have an address that no other test listens on.
	const message, ownHost = "A port is not protected by the shutdown", "127.0.0.77"
	var log logtest.Log
	addresses := freeAddresses(ownHost, 3)
	opts := ctrl.Options{Logger: log.Logger(), HealthProbeBindAddress: addresses[0], PprofBindAddress: addresses[1]}
	opts.Metrics.BindAddress = addresses[2]
	mgr := expect.Must(manager.New(inMemory(hangingAPI), opts, manager.Options{}))
	ours, theirs, early := listen(t), listen(t), listen(t)
	expect.NoError(t, mgr.Add(serve.HTTP("ours", &http.Server{}, ours)))
	expect.NoError(t, mgr.Add(&crmanager.Server{Server: &http.Server{}, Listener: theirs}))
	ctx, signal := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()

	named := func(address string) bool { return len(log.Lines(message, `"address"="`+address)) > 0 }
	expect.Eventually(t, "the first check", func() bool { return named(early.Addr().String()) })
	late := listen(t)
	expect.Eventually(t, "another check", func() bool { return named(late.Addr().String()) })
	signal()
	expect.NoError(t, <-done)
	if named(ownHost) || named(ours.Addr().String()+`"`) || named(theirs.Addr().String()+`"`) {
		t.Errorf("a protected port is named:\n%s", &log)
	}
}

func TestOwnPortThatTheKernelChoseIsNotNamed(t *testing.T) {
	const ownHost = "127.0.0.78"
	var log logtest.Log
	opts := ctrl.Options{Logger: log.Logger(), HealthProbeBindAddress: ownHost + ":0", PprofBindAddress: ownHost + ":"}
	opts.Metrics.BindAddress = ownHost + ":0"
	mgr := expect.Must(manager.New(inMemory(hangingAPI), opts, manager.Options{}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // The first check comes before that.
	defer cancel()
	expect.NoError(t, mgr.Start(ctx))
	if len(log.Lines("A port is not protected", ownHost)) > 0 {
		t.Errorf("a protected port is named:\n%s", &log)
	}
}
