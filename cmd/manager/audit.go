package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/cmd/internal/audit"
)

// The exit codes of --audit. A bad flag also gives 2.
const (
	auditClean      = 0
	auditWarned     = 1
	auditIncomplete = 2
)

// runAudit prints the results on standard output, and all else on standard error.
func runAudit(ctx context.Context, opts *options, fs *flag.FlagSet) (exitCode int) {
	// The flag package stops at the first file, but people write flags after files too.
	var paths []string
	for fs.NArg() > 0 {
		paths = append(paths, fs.Arg(0))
		_ = fs.Parse(fs.Args()[1:]) // It exits on an error.
	}
	result, err := runAuditOn(ctx, opts, paths)
	for _, text := range slices.Concat(result.Notes, result.Errors) {
		fmt.Fprintln(os.Stderr, text)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return auditIncomplete
	}
	fmt.Fprintf(os.Stderr, "%d of %d workload(s) have warnings.\n", len(result.Findings), result.Checked)
	switch {
	case len(result.Errors) > 0:
		return auditIncomplete
	case len(result.Findings) > 0:
		return auditWarned
	}
	return auditClean
}

func runAuditOn(ctx context.Context, opts *options, paths []string) (result audit.Audit, err error) {
	write := audit.Audit.WriteTable
	switch strings.ToLower(strings.TrimSpace(opts.output)) {
	case "table":
	case "json":
		write = audit.Audit.WriteJSON
	default:
		return result, fmt.Errorf("--output: %q is neither table nor json", opts.output)
	}
	if err := opts.completeNamespaces(); err != nil {
		return result, err
	}
	result.Namespaces = opts.namespaces
	if len(paths) > 0 {
		result.ReadPaths(paths, os.Stdin)
	} else if err := auditCluster(ctx, &result); err != nil {
		return result, errors.Join(err, errors.New(`to check manifests instead of a cluster, name their files, or "-" for standard input`))
	}
	return result, write(result, os.Stdout)
}

func auditCluster(ctx context.Context, result *audit.Audit) error {
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	cfg.Timeout = time.Minute
	fmt.Fprintln(os.Stderr, "Reading the cluster at", cfg.Host)
	return result.ReadCluster(ctx, cfg)
}
