package webtest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
)

// sideVar makes a benchmark the server of its parent process: "ours" or "peer".
const sideVar = "WEBTEST_SIDE"

var (
	addressLine = regexp.MustCompile(`serving on (\S+)`)
	summaryLine = regexp.MustCompile(`(?m)^summary: (\d+)`)
)

// Instructions counts what each server executes for one request, which a busy
// machine hardly changes. The server runs alone in a child process under valgrind,
// once for few requests and once for many, so that its start and stop cancel out.
// The client, the kernel and the garbage collector are not counted.
//
// The figure for HTTP/1 with TLS flatters us. net/http reads beside every handler,
// which we skip after a quick one, and on one core every trivial handler is quick.
func (c Comparison) Instructions(b *testing.B, p Protocol, path string, handler http.Handler, call func(Client)) {
	if side := os.Getenv(sideVar); side != "" {
		r := map[string]Side{"ours": c.Ours, "peer": c.Peer}[side](b, p, path, handler)
		fmt.Println("serving on", r.Listener.Addr())
		expect.Must(io.Copy(io.Discard, os.Stdin))
		return
	}
	const few, many = 400, 4400
	perRequest := func(side string) float64 {
		return (countInstructions(b, p, side, many, call) - countInstructions(b, p, side, few, call)) / (many - few)
	}
	var ours, peer []float64
	for b.Loop() {
		ours, peer = append(ours, perRequest("ours")), append(peer, perRequest("peer"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(ours), "instructions")
	b.ReportMetric(stats.Median(peer), c.PeerName+"-instructions")
	b.ReportMetric(stats.Median(ours)/stats.Median(peer), "instructions/"+c.PeerName)
}

// countInstructions returns the count for the whole life of a server process.
func countInstructions(b *testing.B, p Protocol, side string, requests int, call func(Client)) float64 {
	counts := filepath.Join(b.TempDir(), "counts")
	child := exec.CommandContext(b.Context(), "valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file="+counts,
		os.Args[0], "-test.run=^$", "-test.benchtime=1x", "-test.bench=^"+strings.ReplaceAll(b.Name(), "/", "$/^")+"$")
	child.Env = append(os.Environ(), sideVar+"="+side, "GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1")
	var problems strings.Builder
	child.Stderr = &problems
	stop, output := expect.Must(child.StdinPipe()), bufio.NewScanner(expect.Must(child.StdoutPipe()))
	expect.NoError(b, child.Start())

	for output.Scan() {
		if address := addressLine.FindStringSubmatch(output.Text()); address != nil {
			client := p.NewClient(func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", address[1])
			})
			// Bursts keep the server busy. The runtime's work while it is idle depends on the clock.
			client.MaxIdleConnsPerHost = burstClients
			call(client)
			for range requests / (burstClients * burstEach) {
				burst(client, call)
			}
			client.CloseIdleConnections()
			stop.Close()
		}
	}
	if err := child.Wait(); err != nil {
		b.Fatalf("valgrind: %v\n%s", err, &problems)
	}
	summary := summaryLine.FindSubmatch(expect.Must(os.ReadFile(counts)))
	if summary == nil {
		b.Fatalf("valgrind wrote no summary:\n%s", &problems)
	}
	return expect.Must(strconv.ParseFloat(string(summary[1]), 64))
}
