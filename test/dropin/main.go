// Command dropin is an operator with the habits of real ones that the short diff
// in docs/adopting.md does not cover. It can run in two ways:
//
//	dropin short-diff   after the short diff alone (short.go)
//	dropin checklist    after the guide's checklist too (checklist.go)
//
// The guide quotes its code, and the tests beside it send it a real SIGTERM.
package main

import (
	"flag"
	"os"

	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	lastcall "github.com/lastcall-k8s/lastcall/manager"
)

// settings holds the operator's own flags.
type settings struct {
	namespace, certDir, journal, receiver string
	probeAddr, httpAddr, grpcAddr         string
	webhookPort                           int
	serveHTTP                             bool
}

func main() {
	ctrl.SetLogger(zap.New())

	var s settings
	cmd := &cobra.Command{Use: "dropin", SilenceUsage: true}
	flags := cmd.PersistentFlags()
	flags.StringVar(&s.namespace, "namespace", "default", "The namespace to watch.")
	flags.StringVar(&s.certDir, "cert-dir", "certs", "The folder in which the webhook's certificate will appear.")
	flags.StringVar(&s.journal, "journal", "journal", "The file that lists the notifications that were sent.")
	flags.StringVar(&s.receiver, "receiver", "", "The URL that gets the notifications.")
	flags.StringVar(&s.probeAddr, "probe-address", ":8081", "The address of the health probes.")
	flags.StringVar(&s.httpAddr, "http-address", ":9090", "The address that takes alerts.")
	flags.StringVar(&s.grpcAddr, "grpc-address", ":9666", "The address of the gRPC server.")
	flags.IntVar(&s.webhookPort, "webhook-port", 9443, "The port of the webhook server.")
	flags.BoolVar(&s.serveHTTP, "serve-http", false, "After the short diff, also give the HTTP server to the manager.")

	var shutdown lastcall.Options
	shutdown.BindFlags(flag.CommandLine)
	cmd.PersistentFlags().AddGoFlagSet(flag.CommandLine)

	cmd.AddCommand(
		&cobra.Command{Use: "short-diff", RunE: func(*cobra.Command, []string) error { return runShortDiff(s) }},
		&cobra.Command{Use: "checklist", RunE: func(*cobra.Command, []string) error { return runChecklist(s, shutdown) }},
	)
	if cmd.Execute() != nil {
		os.Exit(1)
	}
}
