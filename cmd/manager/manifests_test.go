package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// manifests holds the documents that kustomize has built.
type manifests []string

// render builds a kustomization that stands beside a copy of config/.
func render(t *testing.T, kustomization string, files ...[2]string) manifests {
	t.Helper()
	dir := t.TempDir()
	expect.NoError(t, os.CopyFS(filepath.Join(dir, "config"), os.DirFS("../../config")))
	write(t, dir, "kustomization.yaml", kustomization)
	for _, file := range files {
		write(t, dir, file[0], file[1])
	}
	return strings.Split(string(testenv.Kubectl(t, "kustomize", dir)), "\n---\n")
}

func find[T any](t *testing.T, m manifests, kind string) (found []T) {
	t.Helper()
	for _, doc := range m {
		if strings.Contains(doc, "\nkind: "+kind+"\n") {
			var obj T
			expect.NoError(t, yaml.Unmarshal([]byte(doc), &obj))
			found = append(found, obj)
		}
	}
	if found == nil {
		t.Fatalf("no %s", kind)
	}
	return found
}

func variables(d appsv1.Deployment) map[string]string {
	env := map[string]string{}
	for _, v := range d.Spec.Template.Spec.Containers[0].Env {
		env[v.Name] = v.Value
		if v.ValueFrom != nil && v.ValueFrom.FieldRef != nil {
			env[v.Name] = v.ValueFrom.FieldRef.FieldPath
		}
	}
	return env
}

func TestNamesFollowAnOverlay(t *testing.T) {
	m := render(t, "resources: [config/default]\nnamespace: ops\nnamePrefix: my-")
	deployment := find[appsv1.Deployment](t, m, "Deployment")[0]
	config := find[admissionv1.ValidatingWebhookConfiguration](t, m, "ValidatingWebhookConfiguration")[0]
	secret := find[corev1.Secret](t, m, "Secret")[0]

	if env := variables(deployment); env["WEBHOOK_CERT_SECRET"] != secret.Name || env["WEBHOOK_CONFIGURATION"] != config.Name {
		t.Errorf("the variables do not name %s and %s: %v", secret.Name, config.Name, env)
	}
	names := map[string]string{"secrets": secret.Name, "validatingwebhookconfigurations": config.Name}
	for _, role := range append(find[rbacv1.Role](t, m, "Role"), find[rbacv1.Role](t, m, "ClusterRole")...) {
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				if name, ok := names[resource]; ok && !slices.Equal(rule.ResourceNames, []string{name}) {
					t.Errorf("%s is not limited to %s: %v", role.Name, name, rule)
				}
			}
		}
	}
	for _, hook := range config.Webhooks {
		selector, err := metav1.LabelSelectorAsSelector(hook.NamespaceSelector)
		expect.NoError(t, err)
		if selector.String() != "kubernetes.io/metadata.name notin (ops)" || *hook.FailurePolicy != admissionv1.Ignore || hook.ClientConfig.Service.Namespace != "ops" {
			t.Errorf("%s must fail open and skip only its own namespace: %v", hook.Name, hook)
		}
	}
}

func TestARolloutKeepsAReplicaServing(t *testing.T) {
	m := render(t, "resources: [config/default]")
	spec := find[appsv1.Deployment](t, m, "Deployment")[0].Spec
	if *spec.Replicas != 2 || spec.Strategy.RollingUpdate.MaxUnavailable.String() != "0" || spec.Template.Spec.Containers[0].ReadinessProbe == nil {
		t.Errorf("got %v", spec)
	}
	selectors := []labels.Set{find[policyv1.PodDisruptionBudget](t, m, "PodDisruptionBudget")[0].Spec.Selector.MatchLabels}
	for _, service := range find[corev1.Service](t, m, "Service") {
		selectors = append(selectors, service.Spec.Selector)
	}
	for _, selector := range selectors {
		if !labels.Equals(selector, spec.Template.Labels) {
			t.Errorf("%v does not select the Pods", selector)
		}
	}
}

func TestPatchingTheGracePeriodMovesTheCeiling(t *testing.T) {
	api := cluster(t)
	template := find[appsv1.Deployment](t, render(t, `
resources: [config/default]
patches:
- target: {kind: Deployment}
  patch: '- {op: replace, path: /spec/template/spec/terminationGracePeriodSeconds, value: 47}'
`), "Deployment")[0].Spec.Template
	// The namespace enforces the restricted level on this Pod.
	pod, err := api.CoreV1().Pods(ownNamespace).Create(t.Context(),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "manager-"}, Spec: template.Spec}, metav1.CreateOptions{})
	expect.NoError(t, err)

	env := []string{"LASTCALL_GRACE_PERIOD="}
	for _, v := range pod.Spec.Containers[0].Env {
		if v.ValueFrom == nil {
			env = append(env, v.Name+"="+v.Value)
		}
	}
	o := start(t, append(env, "POD_NAME="+pod.Name), "--namespaces", ownNamespace)
	o.awaitLog(`"ceiling":"46s"`)
	o.stop()
}

func TestCertManagerReplacesTheOperatorsOwnCertificate(t *testing.T) {
	all := strings.Join(render(t, "resources: [config/overlays/certmanager]"), "\n")
	for part, want := range map[string]bool{
		"- lastcall-webhook-service.lastcall-system.svc":                        true,
		"cert-manager.io/inject-ca-from: lastcall-system/lastcall-serving-cert": true,
		"--webhook-cert-path=":              true,
		"WEBHOOK_CERT_SECRET":               false,
		"- secrets":                         false,
		"- validatingwebhookconfigurations": false,
	} {
		if strings.Contains(all, part) != want {
			t.Errorf("contains %q: want %v", part, want)
		}
	}
}

func TestTheServiceMonitorFindsTheMetricsService(t *testing.T) {
	m := render(t, "resources: [config/overlays/prometheus]")
	monitor := find[struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Selector  metav1.LabelSelector
			Endpoints []struct {
				Port        string
				HonorLabels bool
			}
		}
	}](t, m, "ServiceMonitor")[0]
	endpoint := monitor.Spec.Endpoints[0]
	var scraped []string
	for _, service := range find[corev1.Service](t, m, "Service") {
		if service.Namespace == monitor.Metadata.Namespace && service.Spec.Ports[0].Name == endpoint.Port &&
			labels.SelectorFromSet(monitor.Spec.Selector.MatchLabels).Matches(labels.Set(service.Labels)) {
			scraped = append(scraped, service.Name)
		}
	}
	if !slices.Equal(scraped, []string{"lastcall-controller-manager-metrics-service"}) || !endpoint.HonorLabels {
		t.Errorf("%+v scrapes %q", monitor.Spec, scraped)
	}
}

func TestComponentsCombine(t *testing.T) {
	components := []string{"config/components/watchdog-store", "config/components/prometheus", "config/components/certmanager"}
	for range components {
		components = append(components[1:], components[0])
		all := strings.Join(render(t, "namespace: lastcall-system\nresources: [config/default]\ncomponents: ["+strings.Join(components, ",")+"]"), "\n")
		for _, part := range []string{"--store-namespace=", "secretstore-rolebinding", "--webhook-cert-path=", "kind: ServiceMonitor"} {
			if strings.Count(all, part) != 1 || strings.Contains(all, "namespace: system") {
				t.Errorf("%v: want %q once, and one namespace", components, part)
			}
		}
	}
}

func TestTheServiceMonitorsTokenMayReadMetrics(t *testing.T) {
	m := render(t, "resources: [config/overlays/prometheus]\nnamespace: ops\nnamePrefix: my-")
	credentials := find[struct {
		Spec struct {
			Endpoints []struct {
				Authorization struct{ Credentials corev1.SecretKeySelector }
			}
		}
	}](t, m, "ServiceMonitor")[0].Spec.Endpoints[0].Authorization.Credentials
	var account string
	for _, secret := range find[corev1.Secret](t, m, "Secret") {
		if secret.Name == credentials.Name && credentials.Key == corev1.ServiceAccountTokenKey {
			account = secret.Annotations[corev1.ServiceAccountNameKey]
		}
	}
	var roles []string
	for _, binding := range find[rbacv1.ClusterRoleBinding](t, m, "ClusterRoleBinding") {
		if subject := binding.Subjects[0]; subject.Name == account && subject.Namespace == "ops" {
			roles = append(roles, binding.RoleRef.Name)
		}
	}
	expect.Equal(t, "the roles of "+account, strings.Join(roles, " "), "my-lastcall-metrics-reader")
}

func TestComponentsFitAKubebuilderProject(t *testing.T) {
	m := render(t, `
namespace: shop-system
namePrefix: shop-
resources: [scaffold.yaml]
components: [config/components/pod-identity, config/components/secretstore]
`, [2]string{"scaffold.yaml", `
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller-manager, namespace: system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller-manager, namespace: system}
spec: {template: {spec: {containers: [{name: manager, image: controller}]}}}
`})
	env := variables(find[appsv1.Deployment](t, m, "Deployment")[0])
	if env["POD_NAME"] != "metadata.name" || env["POD_NAMESPACE"] != "metadata.namespace" || env["CONTAINER_NAME"] != "manager" {
		t.Errorf("got %v", env)
	}
	var bound []string
	for _, binding := range find[rbacv1.RoleBinding](t, m, "RoleBinding") {
		bound = append(bound, binding.RoleRef.Name+" "+binding.Subjects[0].Namespace+"/"+binding.Subjects[0].Name)
	}
	if want := []string{"shop-own-pod-role shop-system/shop-controller-manager", "shop-secretstore-role shop-system/shop-controller-manager"}; !slices.Equal(bound, want) {
		t.Errorf("bound %q, want %q", bound, want)
	}
}
