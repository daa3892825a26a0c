//go:build linux || darwin

// Command lastcall tells whether a program, in any language, stops safely. See
// docs/check.md.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/lastcall-k8s/lastcall/cmd/internal/check"
)

// version is set with -ldflags "-X main.version=...".
var version string

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, check.Usage)
		return check.ExitUntested
	}
	switch args[0] {
	case "check":
		// None of these signals may end this process before it has ended the program.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		defer stop()
		return check.Main(ctx, args[1:], buildVersion())
	case "--help", "-help", "-h", "help":
		fmt.Print(check.Usage)
	case "--version", "-version", "version":
		fmt.Println("lastcall", buildVersion())
	default:
		fmt.Fprintf(os.Stderr, "lastcall: %q is not a command. Write: lastcall check [flags] -- COMMAND [ARG...]\n", args[0])
		return check.ExitUntested
	}
	return 0
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
