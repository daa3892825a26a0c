package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/cmd/internal/audit"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

const sleepyWorkload = `
apiVersion: apps/v1
kind: KIND
metadata: {name: sleepy, namespace: lastcall-system}
spec:
  selector: {matchLabels: {app: sleepy}}
  template:
    metadata: {labels: {app: sleepy}}
    spec:
      containers:
      - {name: app, image: app, lifecycle: {preStop: {sleep: {seconds: 30}}}}
`

func sleepy(kind string) string { return strings.Replace(sleepyWorkload, "KIND", kind, 1) }

func runAuditCommand(t *testing.T, stdin string, args ...string) (stdout, stderr string, exitCode int) {
	var out, errs bytes.Buffer
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"--audit"}, args...)...)
	cmd.Env = []string{runMain + "=1", "GORACE=atexit_sleep_ms=0", "KUBECONFIG=" + os.DevNull}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errs
	_ = cmd.Run() // The exit code is the result.
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func TestAuditOfManifests(t *testing.T) {
	broken := write(t, t.TempDir(), "broken.yaml", "apiVersion: v1\nb: c: d\n")
	for _, tc := range []struct {
		args           []string
		stdout, stderr string
		exitCode       int
	}{
		{[]string{"../../config/manager"}, "", "0 of 1 workload(s) have warnings", 0},
		{[]string{"-"}, "stdin:2  lastcall-system  Deployment/sleepy", "1 of 1", 1},
		{[]string{"-", "--output", "JSON"}, `"name": "sleepy"`, "1 of 1", 1},
		{[]string{"--namespaces=shop", "-"}, "", `no object is in namespace "shop"`, 2},
		{[]string{os.DevNull}, "", "holds no Kubernetes object", 2},
		{[]string{broken, "-"}, "Deployment/sleepy", "broken.yaml:2: ", 2},
		{[]string{"--output=xml", "-"}, "", "--output", 2},
		{nil, "", `"-" for standard input`, 2},
	} {
		stdout, stderr, exitCode := runAuditCommand(t, sleepy("Deployment"), tc.args...)
		if exitCode != tc.exitCode || !strings.Contains(stdout, tc.stdout) || (stdout == "") != (tc.stdout == "") || !strings.Contains(stderr, tc.stderr) {
			t.Errorf("%v: exit code %d\n%s%s", tc.args, exitCode, stdout, stderr)
		}
	}
}

func TestAuditOfACluster(t *testing.T) {
	cluster(t)
	admin := testenv.Kubeconfig(t, "admin", "system:masters")
	testenv.Kubectl(t, "--kubeconfig", admin, "apply", "-f",
		write(t, t.TempDir(), "all.yaml", sleepy("Deployment")+"---"+sleepy("StatefulSet")+"---"+sleepy("DaemonSet")+"---"+sleepy("ReplicaSet")))
	k := newKubelet(t)
	k.create("bare")
	k.create("owned", k.replicaSet("web", "abc"))

	stdout, stderr, exitCode := runAuditCommand(t, "", "--kubeconfig", admin, "--output=json", "--namespaces", ownNamespace+","+k.namespace)
	var got audit.Audit
	expect.NoError(t, json.Unmarshal([]byte(stdout), &got))
	if exitCode != 1 || got.Checked < 6 || len(got.Findings) != 4 { // The watchdog's own Deployment is fine.
		t.Errorf("exit code %d\n%s%s", exitCode, stdout, stderr)
	}
	for namespace, want := range map[string]struct {
		says     string
		exitCode int
	}{
		k.namespace:          {"0 of 1 ", 0}, // What a workload owns is left to that workload.
		testenv.Namespace(t): {"0 of 0 ", 0},
		"mistyped":           {`"mistyped" not found`, 2},
	} {
		if _, stderr, exitCode = runAuditCommand(t, "", "--kubeconfig", admin, "--namespaces", namespace); exitCode != want.exitCode || !strings.Contains(stderr, want.says) {
			t.Errorf("in %s: exit code %d\n%s", namespace, exitCode, stderr)
		}
	}
	if _, stderr, exitCode = runAuditCommand(t, "", "--kubeconfig", testenv.Kubeconfig(t, "nobody")); exitCode != 2 || !strings.Contains(stderr, "forbidden") {
		t.Errorf("with no permission: exit code %d\n%s", exitCode, stderr)
	}
}
