package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

//go:embed subject.yaml
var manifests string

const (
	replicas    = 2
	serviceName = "subject." + namespace + ".svc"
	// The addresses lie in the ranges of hack/cluster, which has no DNS.
	serviceIP       = "10.96.0.50"
	receiverAddress = "10.244.0.1:8080"

	// patience bounds every wait. It is long because only a failing run spends it.
	patience = 2 * time.Minute
)

// cluster is the deployed operator, as seen through the API server.
type cluster struct {
	kube       kubernetes.Interface
	admissions *traffic.Source
	pods       *podHistory
	tls        *tls.Config // trusts the operator's certificate
	podLogs    string      // the folder that the Pods write to
}

// deploy installs the operator, and waits until it is ready and has a leader.
func deploy(ctx context.Context, evidence string, journal *slog.Logger) (*cluster, error) {
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return nil, err
	}
	cfg.QPS = -1
	c := &cluster{
		kube:    kubernetes.NewForConfigOrDie(cfg),
		tls:     &tls.Config{ServerName: serviceName, RootCAs: x509.NewCertPool()},
		podLogs: filepath.Join(evidence, "pods"),
	}
	if c.admissions, err = traffic.New(cfg, trafficNamespace); err != nil {
		return nil, err
	}
	c.pods = watchPods(ctx, c.kube, journal)
	if err := c.apply(ctx); err != nil {
		return nil, err
	}
	return c, c.awaitHealthy(ctx, nil)
}

func (c *cluster) apply(ctx context.Context) error {
	cert, key, err := certutil.GenerateSelfSignedCertKey(serviceName, nil, nil)
	if err != nil {
		return err
	}
	c.tls.RootCAs.AppendCertsFromPEM(cert)
	const imageUser = 65532
	var yaml bytes.Buffer
	if err := errors.Join(
		os.Mkdir(c.podLogs, 0o755),
		os.Chown(c.podLogs, imageUser, imageUser),
		template.Must(template.New("").Parse(manifests)).Execute(&yaml, map[string]string{
			"Cert": base64.StdEncoding.EncodeToString(cert), "Key": base64.StdEncoding.EncodeToString(key),
			"ServiceIP": serviceIP, "PodLogs": c.podLogs,
		}),
	); err != nil {
		return err
	}
	kubectl := exec.CommandContext(ctx, "kubectl", "create", "--filename", "-")
	kubectl.Stdin = &yaml
	if out, err := kubectl.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", kubectl, err, out)
	}
	return nil
}

// restart replaces both Pods, as `kubectl rollout restart` does. It returns the
// old ones, which may still be shutting down.
func (c *cluster) restart(ctx context.Context) (old []string, err error) {
	for _, pod := range c.pods.serving() {
		old = append(old, pod.Name)
	}
	patch := fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {"restartedAt": %q}}}}}`, time.Now().Format(time.RFC3339Nano))
	if _, err := c.kube.AppsV1().Deployments(namespace).Patch(ctx, "subject", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return nil, err
	}
	return old, c.awaitHealthy(ctx, old)
}

// awaitHealthy waits until the right number of Pods serve, none of them is among
// the old ones, and one of them is doing the leader's work.
func (c *cluster) awaitHealthy(ctx context.Context, old []string) error {
	return await(ctx, "two ready Pods and a leader", func() error {
		pods := c.pods.serving()
		if len(pods) != replicas || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return slices.Contains(old, pod.Name) }) {
			return fmt.Errorf("%d Pods are ready, or one of them is old", len(pods))
		}
		_, _, err := c.roles()
		return err
	})
}

// roles returns the serving Pod that is doing the leader's work, and another one.
func (c *cluster) roles() (leader, standby *corev1.Pod, err error) {
	for _, pod := range c.pods.serving() {
		if isLeading(c.podLogs, pod.Name) {
			leader = pod
		} else {
			standby = pod
		}
	}
	if leader == nil || standby == nil {
		return nil, nil, errors.New("the ready Pods are not one leader and one standby")
	}
	return leader, standby, nil
}

// awaitGone waits until the Pods no longer exist.
func (c *cluster) awaitGone(ctx context.Context, pods []string) error {
	return await(ctx, "the old Pods to go", func() error {
		if left := slices.DeleteFunc(slices.Clone(pods), c.pods.isGone); len(left) > 0 {
			return fmt.Errorf("still there: %s", strings.Join(left, ", "))
		}
		return nil
	})
}

// await calls check until it returns nil.
func await(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		if sleep.For(ctx, 100*time.Millisecond) != nil {
			return fmt.Errorf("waiting for %s: %w (%w)", what, err, context.Cause(ctx))
		}
	}
}
