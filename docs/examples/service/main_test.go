package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// childVar makes the test binary the service.
const childVar = "SERVICE_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVar) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type child struct {
	*exec.Cmd
	t          *testing.T
	dir        string
	broker     io.Writer
	logPipe    io.Closer
	log        *bufio.Scanner
	web, rpc   string
	wantedRows []string
}

func startChild(t *testing.T, drainDelay string) *child {
	c := &child{Cmd: exec.CommandContext(t.Context(), os.Args[0]), t: t, dir: t.TempDir()}
	c.Env = append(os.Environ(), childVar+"=1", "GORACE=atexit_sleep_ms=0", "HTTP_ADDR=127.0.0.1:0", "GRPC_ADDR=127.0.0.1:0",
		"DATABASE="+filepath.Join(c.dir, "db"), "LASTCALL_TERMINATION_LOG="+filepath.Join(c.dir, "report"),
		"LASTCALL_GRACE_PERIOD=120", "LASTCALL_DRAIN_DELAY="+drainDelay)
	log := expect.Must(c.StderrPipe())
	c.broker, c.logPipe, c.log = expect.Must(c.StdinPipe()), log, bufio.NewScanner(log)
	expect.NoError(t, c.Start())
	serving := regexp.MustCompile(`Serving server=(\w+) address=(\S+)`)
	for (c.web == "" || c.rpc == "") && c.log.Scan() {
		if match := serving.FindStringSubmatch(c.log.Text()); match != nil && match[1] == "web" {
			c.web = "http://" + match[2]
		} else if match != nil {
			c.rpc = match[2]
		}
	}
	return c
}

func (c *child) accepted(id string) { c.wantedRows = append(c.wantedRows, "order "+id, "receipt "+id) }

func (c *child) status(method, path string) int {
	c.t.Helper()
	resp, err := http.DefaultClient.Do(expect.Must(http.NewRequestWithContext(c.t.Context(), method, c.web+path, nil)))
	expect.NoError(c.t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func (c *child) order(prefix string, n int) {
	c.t.Helper()
	for i := range n {
		id := fmt.Sprint(prefix, i)
		expect.Equal(c.t, "status", c.status(http.MethodPost, "/orders/"+id), http.StatusAccepted)
		c.accepted(id)
	}
}

// lostNothing waits for the exit, and compares the database with what was accepted.
func (c *child) lostNothing() {
	c.t.Helper()
	expect.NoError(c.t, c.Wait())
	rows := strings.Split(strings.TrimSpace(string(expect.Must(os.ReadFile(filepath.Join(c.dir, "db"))))), "\n")
	slices.Sort(rows)
	slices.Sort(c.wantedRows)
	if !slices.Equal(rows, c.wantedRows) {
		c.t.Errorf("the database has %d rows, want %d:\n%q\n%q", len(rows), len(c.wantedRows), rows, c.wantedRows)
	}
	if report := expect.Must(os.ReadFile(filepath.Join(c.dir, "report"))); !strings.HasPrefix(string(report), `{"lastcall":1,"outcome":"finished"`) {
		c.t.Errorf("the report is %s", report)
	}
}

func TestSIGTERMLosesNothing(t *testing.T) {
	c := startChild(t, "3")
	conn := expect.Must(grpc.NewClient(c.rpc, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	watch := expect.Must(grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{}))
	expect.Equal(t, "health", expect.Must(watch.Recv()).GetStatus(), grpc_health_v1.HealthCheckResponse_SERVING)
	expect.Equal(t, "readiness", c.status(http.MethodGet, "/readyz"), http.StatusOK)
	for i := range 500 {
		fmt.Fprintln(c.broker, i)
	}
	c.order("before", 100)

	expect.NoError(t, c.Process.Signal(syscall.SIGTERM))
	expect.Equal(t, "health", expect.Must(watch.Recv()).GetStatus(), grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	_, err := watch.Recv()
	expect.Equal(t, "the end of the stream", err, io.EOF)
	expect.Equal(t, "readiness", c.status(http.MethodGet, "/readyz"), http.StatusServiceUnavailable)
	c.order("during", 20)

	for c.log.Scan() {
		if _, id, took := strings.Cut(c.log.Text(), "took order "); took {
			c.accepted(id)
		}
	}
	if len(c.wantedRows) <= 2*120 {
		t.Error("the consumer took no order")
	}
	c.lostNothing()
}

// In "service 2>&1 | tee", Ctrl-C ends tee too.
func TestCtrlCWithAClosedLogPipeLosesNothing(t *testing.T) {
	c := startChild(t, "0")
	c.order("before", 20)
	expect.NoError(t, c.logPipe.Close())
	expect.NoError(t, c.Process.Signal(os.Interrupt))
	c.lostNothing()
}
