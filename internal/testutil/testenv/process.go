package testenv

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// Kubeconfig adds a user, as [User] does, and returns the path of its kubeconfig.
func Kubeconfig(tb testing.TB, user string, groups ...string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	config, err := User(tb, user, groups...).KubeConfig()
	if err == nil {
		err = os.WriteFile(path, config, 0o600)
	}
	if err != nil {
		tb.Fatalf("writing the kubeconfig of %s: %v", user, err)
	}
	return path
}

// Kubectl runs the control plane's kubectl with no default kubeconfig, and returns its output.
func Kubectl(tb testing.TB, args ...string) []byte {
	tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(tb.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + tb.TempDir()}, &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("kubectl %v: %v\n%s", args, err, &stderr)
	}
	return out
}

var lastPort atomic.Int32

// FreePort returns a port for a child process. It stays below the range that the
// kernel hands out, where another test's connection could take the port first.
func FreePort() string {
	for {
		port := fmt.Sprint(20000 + (os.Getpid()*100+int(lastPort.Add(1)))%10000)
		if l, err := net.Listen("tcp", ":"+port); err == nil {
			l.Close()
			return port
		}
	}
}
