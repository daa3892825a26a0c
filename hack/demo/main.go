// Command demo sends the real operator a real SIGTERM or SIGKILL, with requests in
// flight and messages queued, and checks what became of them.
// `make demo` runs it.
//
// Everything is on loopback: an embedded control plane, and a stand-in for the
// Telegram Bot API. The demo plays the kubelet's part.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

const namespace = "default"

// stage is what the acts share.
type stage struct {
	binary     string
	kubeconfig string
	webhook    *envtest.WebhookInstallOptions
	traffic    *traffic.Source
	store      *secretstore.Store
}

func main() {
	binary := flag.String("manager", "bin/manager", "the operator's binary")
	manifest := flag.String("webhook", "config/webhook/manifests.yaml", "the webhook's manifest")
	flag.Parse()
	logf.SetLogger(logr.Discard())

	// The control plane would outlive us, so every way of being stopped must unwind.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	if err := run(ctx, *binary, *manifest); err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
	fmt.Println("\nAll counts are right: no request failed, and every message was delivered or reported lost.")
}

func run(ctx context.Context, binary, manifest string) (err error) {
	// envtest does not remove all that it writes, so it gets a temporary folder of its own.
	dir, err := os.MkdirTemp("", "lastcall-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Setenv("TMPDIR", dir); err != nil {
		return err
	}

	fmt.Println("Starting an embedded control plane...")
	env := &envtest.Environment{
		UseExistingCluster:    new(false),
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{manifest}, LocalServingHost: "127.0.0.1"},
	}
	cfg, err := env.Start()
	if err != nil {
		if env.Config != nil {
			err = errors.Join(err, env.Stop())
		}
		return fmt.Errorf("starting the control plane from KUBEBUILDER_ASSETS: %w", err)
	}
	defer func() { err = errors.Join(err, env.Stop()) }()

	s := &stage{binary: binary, kubeconfig: filepath.Join(dir, "kubeconfig"), webhook: &env.WebhookInstallOptions}
	if err := os.WriteFile(s.kubeconfig, env.KubeConfig, 0o600); err != nil {
		return err
	}
	if s.traffic, err = traffic.New(cfg, namespace); err != nil {
		return err
	}
	if s.store, err = secretstore.New(cfg, secretstore.Options{Namespace: namespace}); err != nil {
		return err
	}
	for _, a := range acts {
		fmt.Printf("\n%s\n\n", a.title)
		counts, err := a.play(ctx, s)
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		counts.print(os.Stdout)
		if err := counts.check(a.trouble); err != nil {
			return fmt.Errorf("the counts are wrong:\n%w", err)
		}
	}
	return nil
}
