package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

func TestReportsReachEveryDestination(t *testing.T) {
	k, unwatched := newKubelet(t), newKubelet(t)
	owner := k.replicaSet("checkout", "abc")

	bot, slack, events := &botapi.Server{}, newReceiver(t), newReceiver(t)
	botServer := httptest.NewServer(bot)
	defer botServer.Close()
	o := start(t, []string{"SLACK_WEBHOOK_URL=" + slack.url, "HTTP_SINK_URL=" + events.url, "HTTP_SINK_AUTHORIZATION=Bearer hunter2\n"},
		"--telegram-token-file", write(t, t.TempDir(), "token", botapi.Token+"\n"), "--telegram-chat-id=-100",
		"--telegram-base-url", botServer.URL, "--namespaces", "default, "+k.namespace)

	unwatched.live("elsewhere", sigkill)
	k.live("clean", corev1.ContainerStateTerminated{Reason: "Completed", Message: `{"lastcall":1,"outcome":"finished"}`}, owner)
	k.live("oom", corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}, owner)
	k.live("overran", corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error",
		Message: `{"lastcall":1,"outcome":"overran","participants":[{"name":"<!channel>\n@everyone %d","outcome":"overran"}]}`}, owner)
	k.live("killed", sigkill, owner)
	for _, metric := range []string{
		`lastcall_watchdog_reports_total{namespace=%q,reason="ShutdownOverran"} 1`,
		`lastcall_watchdog_reports_total{namespace=%q,reason="GracePeriodExceeded"} 1`,
		`lastcall_watchdog_grace_used_ratio_count{ending="killed",muted="false",namespace=%q,workload="checkout",workload_kind="Deployment"} 1`,
		`lastcall_watchdog_grace_used_ratio_bucket{ending="clean",muted="false",namespace=%q,workload="checkout",workload_kind="Deployment",le="0.8"} 0`,
	} {
		metric = fmt.Sprintf(metric, k.namespace)
		expect.Eventually(t, metric, func() bool { return strings.Contains(get("http://"+o.metrics+"/metrics"), metric) })
	}
	o.stop()

	want := []string{
		"Deployment " + k.namespace + "/checkout: container app of pod killed was killed at the end of its grace period of 7s. " +
			"Make it exit on SIGTERM, or raise terminationGracePeriodSeconds.",
		"Deployment " + k.namespace + "/checkout: container app of pod overran overran the shutdown ceiling set by its grace period of 7s. " +
			`Make "<!channel>?@everyone %d" finish sooner, or raise terminationGracePeriodSeconds. Overran: "<!channel>?@everyone %d".`,
	}
	got := map[string][]string{"Telegram": bot.Lines()}
	for _, m := range bot.Messages() {
		got["Telegram"] = append(got["Telegram"], m.Live...) // there should be none
	}
	for _, p := range slack.received() {
		if strings.Contains(p.Text, "<") {
			t.Errorf("Slack got markup: %s", p.Text)
		}
		text := strings.NewReplacer("&lt;", "<", "&gt;", ">", "@\u200b", "@").Replace(p.Text)
		got["Slack"] = append(got["Slack"], strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })...)
	}
	for _, p := range events.received() {
		if p.authorization == "Bearer hunter2" && p.Data.GracePeriodSeconds == 7 && p.Data.Workload.Name == "checkout" {
			got["HTTP"] = append(got["HTTP"], p.Data.Text)
		}
	}
	list, err := k.api.EventsV1().Events(k.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "regarding.uid=checkout-uid,type=Warning"})
	expect.NoError(t, err)
	for _, event := range list.Items {
		got["Events"] = append(got["Events"], event.Note)
	}
	// A chat hears of the first stop, and gets the count of the others at the shutdown.
	inChat := []string{
		"Deployment " + k.namespace + "/checkout: 1 more container(s) did not stop cleanly since the last message (1 GracePeriodExceeded).", want[1],
	}
	for destination, want := range map[string][]string{"Telegram": inChat, "Slack": inChat, "HTTP": want, "Events": want} {
		if slices.Sort(got[destination]); !slices.Equal(got[destination], want) {
			t.Errorf("%s got %q, want %q", destination, got[destination], want)
		}
	}
	if log := o.log(); strings.Count(log, reported) != 2 || strings.Contains(log, "hunter2") || strings.Contains(log, botapi.Token) {
		t.Error("want two reports in the log, and no secret")
	}
}

// The old leader is still draining, with a live cache, when the next kill comes.
func TestTwoReplicasReportOnceAndShareACertificate(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	const configuration = "lastcall-validating-webhook-configuration"
	env := []string{"HTTP_SINK_URL=" + events.url, "WEBHOOK_CERT_SECRET=lastcall-webhook-server-cert", "WEBHOOK_CONFIGURATION=" + configuration}
	k.expireLease()
	leader := start(t, env, "--leader-elect", "--namespaces", k.namespace, "--drain-delay=50s")
	leader.awaitLog(watching)
	standby := start(t, env, "--leader-elect", "--namespaces", k.namespace)

	apply(t) // must not undo the certificate
	config, err := k.api.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), configuration, metav1.GetOptions{})
	expect.NoError(t, err)
	for _, hook := range config.Webhooks {
		service := hook.ClientConfig.Service
		for _, o := range []*operator{leader, standby} {
			if got := o.review(hook.ClientConfig.CABundle, service.Name+"."+service.Namespace+".svc", *service.Path, k.namespace, admissionv1.Create); len(got) != 1 {
				t.Errorf("%s warned %q", hook.Name, got)
			}
		}
	}

	k.create("before")
	k.terminate("before", sigkill)
	expect.Eventually(t, "the first report", func() bool { return len(events.pods()) > 0 })
	leader.signal()
	standby.awaitLog(watching)
	k.delete("before", 0)
	k.live("after", sigkill)
	standby.awaitLog(`"pod":"after"`)
	standby.stop()
	if got := events.pods(); !slices.Equal(got, []string{"after", "before"}) || strings.Count(leader.log(), reported) != 1 {
		t.Errorf("reported %q", got)
	}
	if get("http://"+leader.probes+"/healthz") != "ok" {
		t.Error("the old leader left too early to prove anything")
	}
}

// review sends the webhook a workload that sleeps through its grace period, and
// returns the warnings.
func (o *operator) review(caBundle []byte, host, path, namespace string, operation admissionv1.Operation) []string {
	o.tb.Helper()
	workload := runtime.RawExtension{Raw: fmt.Appendf(nil, `{"metadata":{"namespace":%q},"spec":{"template":{"spec":{
		"terminationGracePeriodSeconds":5,"containers":[{"name":"app","lifecycle":{"preStop":{"sleep":{"seconds":4}}}}]}}}}`, namespace)}
	review := admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{UID: "1", Operation: operation, Object: workload, OldObject: workload}}
	body, err := json.Marshal(review)
	expect.NoError(o.tb, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caBundle)
	client := http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: host}, DisableKeepAlives: true, ForceAttemptHTTP2: true,
	}}
	resp, err := client.Post("https://"+o.admit+path, "application/json", bytes.NewReader(body))
	expect.NoError(o.tb, err)
	defer resp.Body.Close()
	expect.NoError(o.tb, json.NewDecoder(resp.Body).Decode(&review))
	if !review.Response.Allowed || resp.ProtoMajor != 1 {
		o.tb.Fatalf("%s answered over %s: %+v", path, resp.Proto, review.Response)
	}
	return review.Response.Warnings
}

func TestKubebuildersCertificateAndMetricsFlags(t *testing.T) {
	k, dir := newKubelet(t), t.TempDir()
	cert, key, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
	expect.NoError(t, err)
	write(t, dir, "tls.crt", string(cert))
	write(t, dir, "tls.key", string(key))
	o := start(t, []string{"WATCH_NAMESPACES=" + k.namespace}, "--webhook-cert-path", dir, "--metrics-secure", "--metrics-cert-path", dir)

	if got := get("http://" + o.probes + "/readyz/webhook"); got != "ok" {
		t.Errorf("readiness does not check the webhook's listener: %s", got)
	}
	for namespace, want := range map[string]int{k.namespace: 1, "unwatched": 0} {
		if got := o.review(cert, "localhost", "/validate-apps-v1-deployment", namespace, admissionv1.Update); len(got) != want {
			t.Errorf("in %s: warned %q", namespace, got)
		}
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "localhost"}, DisableKeepAlives: true}}
	resp, err := client.Get("https://" + o.metrics + "/metrics")
	expect.NoError(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusUnauthorized {
		t.Errorf("metrics without a token: %s", resp.Status)
	}
	o.stop()
}

func TestARoleBindingIsEnoughForOneNamespace(t *testing.T) {
	k := newKubelet(t)
	testenv.Kubectl(t, "--kubeconfig", testenv.Kubeconfig(t, "admin", "system:masters"), "--namespace", k.namespace,
		"create", "rolebinding", "watchdog", "--clusterrole=lastcall-manager-role", "--user=tenant")
	o := start(t, nil, "--kubeconfig", testenv.Kubeconfig(t, "tenant"), "--namespaces", k.namespace)
	k.live("killed", sigkill)
	o.awaitLog(reported)
	o.stop()
}

func TestCommandLine(t *testing.T) {
	for _, tc := range []struct {
		args, env, says string
		exit            int
	}{
		{args: "--version", says: "lastcall "},
		{args: "--help", env: "TELEGRAM_BOT_TOKEN=hunter2", says: "-drain-delay"},
		{args: "--leader-elect false", says: "are not flags", exit: 1},
		{args: "--namespaces a,b/c", says: "--namespaces", exit: 1},
		{args: "--webhook-cert-secret cert", says: "--webhook-configuration", exit: 1},
		{env: "MEMORY_LIMIT=plenty", says: "MEMORY_LIMIT", exit: 1},
		{env: "ENABLE_WEBHOOKS=maybe", says: "ENABLE_WEBHOOKS", exit: 1},
	} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], strings.Fields(tc.args)...)
		cmd.Env = []string{runMain + "=1", "GORACE=atexit_sleep_ms=0", "KUBECONFIG=" + os.DevNull, tc.env}
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != tc.exit || !bytes.Contains(out, []byte(tc.says)) || bytes.Contains(out, []byte("hunter2")) {
			t.Errorf("%s %s: %v, want exit %d and %q:\n%s", tc.env, tc.args, cmd.ProcessState, tc.exit, tc.says, out)
		}
	}
}

func TestEnableWebhooksFalseBeatsACertificate(t *testing.T) {
	t.Setenv("ENABLE_WEBHOOKS", " False\n")
	opts := options{certSecret: "cert", configuration: "webhooks"}
	expect.NoError(t, opts.complete(nil))
	if opts.webhooks || opts.certKeeper != nil {
		t.Error("the webhook is on")
	}
}

func TestPaddedFlagsWorkLikeCleanOnes(t *testing.T) {
	t.Setenv("POD_NAMESPACE", ownNamespace)
	parse := func(padding string) (opts options) {
		fs := flag.NewFlagSet("", flag.ContinueOnError)
		opts.bindFlags(fs)
		var args []string
		for _, name := range []string{
			"namespaces", "leader-election-namespace", "health-probe-bind-address", "metrics-bind-address", "metrics-cert-path",
			"metrics-cert-name", "metrics-cert-key", "webhook-cert-path", "webhook-cert-name", "webhook-cert-key",
			"webhook-cert-secret", "webhook-configuration",
		} {
			args = append(args, "--"+name, padding+name+padding)
		}
		expect.NoError(t, fs.Parse(args))
		expect.NoError(t, opts.complete(nil))
		return opts
	}
	if clean, padded := parse(""), parse(" \n"); !reflect.DeepEqual(clean, padded) {
		t.Errorf("got %+v, want %+v", padded, clean)
	}
}

func TestGoLeavesATenthOfTheMemoryLimit(t *testing.T) {
	for _, tc := range []struct {
		container, goLimit string
		want               int64
	}{{"1000000000", "", 900e6}, {" 100M\n", "", 90e6}, {"100M", "50MiB", -1}, {"", "", -1}} {
		t.Setenv("MEMORY_LIMIT", tc.container)
		t.Setenv("GOMEMLIMIT", tc.goLimit)
		expect.Equal(t, fmt.Sprint(tc), expect.Must(goMemoryLimit()), tc.want)
	}
}

func TestKubeconfigsWithOIDCAreUnderstood(t *testing.T) {
	_, err := rest.GetAuthProvider("", &clientcmdapi.AuthProviderConfig{Name: "oidc"}, nil)
	if err == nil || !strings.Contains(err.Error(), "idp-issuer-url") {
		t.Errorf("got %v, want the provider to ask for its settings", err)
	}
}

func TestEveryFlagIsDocumented(t *testing.T) {
	doc := string(expect.Must(os.ReadFile("../../docs/watchdog.md"))) + string(expect.Must(os.ReadFile("../../docs/watchdog-audit.md")))
	fs := flag.NewFlagSet("", flag.ContinueOnError)
	new(options).bindFlags(fs)
	fs.VisitAll(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "zap-") && !regexp.MustCompile("--"+f.Name+"[`=]").MatchString(doc) {
			t.Errorf("--%s is not in the watchdog's pages", f.Name)
		}
	})
}
