//go:build linux || darwin

package check

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const maxRate = 100_000

// clients says what clients do with their connections when the endpoint is removed.
type clients string

const (
	direct clients = "direct"
	proxy  clients = "proxy"
)

// options are the flags, read and checked.
type options struct {
	command  []string
	targets  []target
	ready    *target // It is nil without --ready.
	rate     float64
	clients  clients
	signal   syscall.Signal
	receiver string

	lag, gracePeriod, preStop, startTimeout time.Duration
}

// interval is the time between two requests to one URL.
func (o options) interval() time.Duration { return time.Duration(float64(time.Second) / o.rate) }

// flags holds the command line as it was typed. The flag package reads no value,
// because it would quote a bad one, and a header may hold a secret.
type flags struct {
	command, urls, headers, data                           []string
	method, rate, clients, signal, ready, receiver, output string
	lag, gracePeriod, preStop, startTimeout                string
	insecure, version                                      bool
}

func (f *flags) parse(args []string) error {
	set := flag.NewFlagSet("lastcall check", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	for name, list := range map[string]*[]string{"url": &f.urls, "header": &f.headers, "data": &f.data} {
		set.Func(name, "", func(value string) error {
			*list = append(*list, value)
			return nil
		})
	}
	set.StringVar(&f.method, "method", "", "")
	set.BoolVar(&f.insecure, "insecure", false, "")
	set.StringVar(&f.rate, "rate", "100", "")
	set.StringVar(&f.clients, "clients", string(direct), "")
	set.StringVar(&f.lag, "lag", "2s", "")
	set.StringVar(&f.gracePeriod, "grace-period", "30s", "")
	set.StringVar(&f.preStop, "pre-stop", "0", "")
	set.StringVar(&f.signal, "signal", "TERM", "")
	set.StringVar(&f.ready, "ready", "", "")
	set.StringVar(&f.startTimeout, "start-timeout", "60s", "")
	set.StringVar(&f.receiver, "receiver", "", "")
	set.StringVar(&f.output, "output", "text", "")
	set.BoolVar(&f.version, "version", false, "")
	if err := set.Parse(args); err != nil {
		return fmt.Errorf("%w. See lastcall --help", err)
	}
	f.command = set.Args()
	return nil
}

func (f *flags) wantsJSON() bool { return word(f.output) == "json" }

// options returns every problem that it finds.
func (f *flags) options() (options, error) {
	var errs []error
	note := func(name string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("--%s: %w", name, err))
		}
	}
	duration := func(name, text string) time.Duration {
		d, err := setting.Duration(text)
		note(name, err)
		return d
	}
	o := options{
		command: f.command, clients: clients(word(f.clients)),
		lag: duration("lag", f.lag), gracePeriod: duration("grace-period", f.gracePeriod),
		preStop: duration("pre-stop", f.preStop), startTimeout: duration("start-timeout", f.startTimeout),
	}
	note("clients", oneOf(f.clients, string(direct), string(proxy)))
	note("output", oneOf(f.output, "text", "json"))

	var err error
	o.rate, err = parseRate(f.rate)
	note("rate", err)
	o.signal, err = parseSignal(f.signal)
	note("signal", err)
	o.receiver, err = parseReceiver(f.receiver)
	note("receiver", err)

	shared := target{insecure: f.insecure}
	shared.method, err = parseMethod(f.method, len(f.data) > 0)
	note("method", err)
	shared.body, err = readData(f.data)
	note("data", err)
	shared.header, err = readHeaders(f.headers, len(f.data) > 0)
	note("header", err)
	for _, text := range f.urls {
		t, err := shared.at(text)
		note("url", err)
		o.targets = append(o.targets, t)
	}
	if f.ready != "" {
		t, err := target{method: "GET", insecure: f.insecure}.at(f.ready)
		note("ready", err)
		o.ready = &t
	}
	if len(errs) > 0 {
		return o, errors.Join(errs...)
	}
	return o, f.conflicts(o)
}

// conflicts finds the values that are good on their own, but leave something untested.
func (f *flags) conflicts(o options) error {
	var errs []error
	refuse := func(conflict bool, text string) {
		if conflict {
			errs = append(errs, errors.New(text))
		}
	}
	refuse(len(o.command) == 0, "no program was given. Write: lastcall check [flags] -- COMMAND [ARG...]")
	refuse(o.gracePeriod <= o.preStop, "--grace-period must be above 0, and longer than --pre-stop, which is part of it")
	refuse(o.startTimeout == 0, "--start-timeout must be above 0")
	refuse(o.lag > 0 && o.lag < o.interval(), "no request may fall within so short a --lag: raise it, or --rate")
	refuse(len(o.targets) == 0 && (f.method != "" || len(f.headers)+len(f.data) > 0), "--method, --header and --data need a --url")
	refuse(o.receiver != "" && !slices.ContainsFunc(o.targets, target.hasID), "--receiver needs {id} in an HTTP --url or in its --data")
	return errors.Join(errs...)
}

func word(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func oneOf(text string, choices ...string) error {
	if slices.Contains(choices, word(text)) {
		return nil
	}
	return fmt.Errorf("%q is not %s", text, strings.Join(choices, " or "))
}

func parseRate(text string) (float64, error) {
	if rate, err := strconv.ParseFloat(word(text), 64); err == nil && rate >= 1 && rate <= maxRate {
		return rate, nil
	}
	return 0, fmt.Errorf("%q is not a number from 1 to %d", text, maxRate)
}

func parseSignal(text string) (syscall.Signal, error) {
	signal := unix.SignalNum("SIG" + strings.ToUpper(strings.TrimPrefix(word(text), "sig")))
	if number, err := strconv.Atoi(word(text)); err == nil {
		signal = syscall.Signal(number)
	}
	switch name := unix.SignalName(signal); name {
	case "":
		return 0, fmt.Errorf("%q is not a signal: write TERM, INT or QUIT, for example", text)
	case "SIGKILL", "SIGSTOP":
		return 0, fmt.Errorf("no program can handle %s", name)
	}
	return signal, nil
}

// parseReceiver takes host:port, also as the URL that the program is given. A port
// alone is on loopback.
func parseReceiver(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	address, _, _ := strings.Cut(strings.TrimPrefix(word(text), "http://"), "/")
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	if _, port, err := net.SplitHostPort(address); err != nil || !isPort(port) {
		return "", errors.New("write a host and a port, as in 127.0.0.1:9000")
	}
	return address, nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}
