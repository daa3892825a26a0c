package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// expireLease spares a test the wait for the lease of a leader that it has killed.
func (k kubelet) expireLease() {
	_, err := k.api.CoordinationV1().Leases(ownNamespace).Patch(k.tb.Context(), "lastcall-watchdog",
		types.MergePatchType, []byte(`{"spec":{"holderIdentity":""}}`), metav1.PatchOptions{})
	expect.NoError(k.tb, client.IgnoreNotFound(err))
}

func TestAStandbyReportsWhatAKilledLeaderMissed(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	env := []string{"HTTP_SINK_URL=" + events.url}
	k.expireLease()
	leader := start(t, env, "--leader-elect", "--namespaces", k.namespace)
	leader.awaitLog(watching)
	standby := start(t, env, "--leader-elect", "--namespaces", k.namespace)
	k.live("before", sigkill)
	k.awaitEvent("before")
	leader.kill()

	k.live("gap", sigkill)
	expect.Eventually(t, "the standby to see the kill", func() bool {
		return strings.Contains(get("http://"+standby.metrics+"/metrics"), `workload="gap"`)
	})
	k.expireLease()
	k.awaitEvent("gap")
	standby.stop()
	expect.Equal(t, "reports and Events", fmt.Sprint(events.pods(), k.events()), "[before gap] [before gap]")
}

func TestReplicasAgreeOnAnIncidentsIdentity(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	env := []string{"HTTP_SINK_URL=" + events.url}
	replicas := []*operator{start(t, env, "--namespaces", k.namespace), start(t, env, "--namespaces", k.namespace)}
	k.live("killed", sigkill)
	for _, o := range replicas {
		o.awaitLog(reported)
		o.stop()
	}
	if got := events.received(); len(got) != 2 || got[0].ID == "" || got[0].ID != got[1].ID || got[0].ID != got[0].Data.ID {
		t.Errorf("want two CloudEvents with one id, got %+v", got)
	}
	expect.Equal(t, "Events", fmt.Sprint(k.events()), "[killed]")
}

func TestAKillThatStillShowsAtTheStartIsReportedOnce(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	k.create("early")
	k.terminate("early", sigkill)
	for n := range 2 {
		o := start(t, []string{"HTTP_SINK_URL=" + events.url}, "--namespaces", k.namespace)
		o.awaitLog(watching)
		o.stop()
		expect.Equal(t, fmt.Sprint("reports after start ", n), fmt.Sprint(events.pods()), "[early]")
	}
}

// Once the Event exists, no other replica will send the report.
func TestAReportIsSavedBeforeItsEventIsWritten(t *testing.T) {
	k, events, dir := newKubelet(t), newReceiver(t), t.TempDir()
	events.down.Store(true)
	o := start(t, []string{"HTTP_SINK_URL=" + events.url}, "--store-dir", dir, "--namespaces", k.namespace)
	k.live("killed", sigkill)
	k.awaitEvent("killed")
	o.kill()
	var saved []byte
	expect.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			saved = append(saved, expect.Must(fs.ReadFile(os.DirFS(dir), name))...)
		}
		return err
	}))
	if !strings.Contains(string(saved), `"pod":"killed"`) || strings.Contains(string(saved), `"TEXT"`) {
		t.Errorf("the store holds %q", saved)
	}
}

func TestUndeliveredReportsPassToTheNextProcess(t *testing.T) {
	for name, store := range map[string]string{"Secrets": "--store-namespace=" + ownNamespace, "folder": "--store-dir=" + t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			k, events := newKubelet(t), newReceiver(t)
			env := []string{"HTTP_SINK_URL=" + events.url}
			events.down.Store(true)
			first := start(t, env, store, "--namespaces", k.namespace)
			k.live("killed", sigkill)
			first.awaitLog(reported)
			first.stop()

			events.down.Store(false)
			second := start(t, env, store, "--namespaces", k.namespace)
			expect.Eventually(t, "the parked report", func() bool { return len(events.pods()) > 0 })
			second.stop()
			if got := events.pods(); !slices.Equal(got, []string{"killed"}) {
				t.Errorf("reported %q", got)
			}
		})
	}
}

// With no store, only the Pod's status and the Event are left of a report.
func TestAnAbandonedReportIsSentByTheNextProcess(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	env := []string{"HTTP_SINK_URL=" + events.url}
	events.down.Store(true)
	first := start(t, env, "--namespaces", k.namespace, "--grace-period=8")
	k.create("killed")
	k.terminate("killed", sigkill)
	k.awaitEvent("killed")
	first.signal()
	expect.Error(t, first.wait(), "exit status 1")
	expect.Equal(t, "queues with a loss", fmt.Sprint(slices.Compact(regexp.MustCompile(`[\w/-]+: \d+ accepted(, \d+ \w+){3}, [1-9]\d* abandoned`).FindAllString(first.log(), -1))),
		"[http: 1 accepted, 0 delivered, 0 rejected, 0 parked, 1 abandoned]")

	events.down.Store(false)
	for n := range 2 {
		o := start(t, env, "--namespaces", k.namespace)
		o.awaitLog(watching)
		o.stop()
		expect.Equal(t, fmt.Sprint("reports and Events after start ", n), fmt.Sprint(events.pods(), k.events()), "[killed] [killed]")
	}
}

// Each folder is the --store-dir of an earlier release, with all four destinations
// down. The first has one kill. The second has two stops of one Deployment, and
// keeps each report's ID under the key "TEXT". The .txt file beside a folder lists
// what is in it.
func TestWhatEarlierReleasesParkedIsDeliveredWhole(t *testing.T) {
	for folder, namespace := range map[string]string{"parked-v1": "default", "parked-v2": "golden"} {
		t.Run(folder, func(t *testing.T) {
			k, dir := kubelet{t, cluster(t), namespace}, t.TempDir()
			_, err := k.api.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
			expect.NoError(t, client.IgnoreAlreadyExists(err))
			expect.NoError(t, os.CopyFS(dir, os.DirFS("testdata/"+folder)))
			k.recordForeignEvent()
			bot, slack, events := &botapi.Server{}, newReceiver(t), newReceiver(t)
			botServer := httptest.NewServer(bot)
			defer botServer.Close()
			o := start(t, []string{
				"SLACK_WEBHOOK_URL=" + slack.url, "HTTP_SINK_URL=" + events.url,
				"TELEGRAM_BOT_TOKEN=" + botapi.Token, "TELEGRAM_CHAT_ID=5", "TELEGRAM_BASE_URL=" + botServer.URL,
			}, "--store-dir", dir, "--namespaces", k.namespace)

			want := strings.Split(strings.TrimSpace(string(expect.Must(os.ReadFile("testdata/"+folder+".txt")))), "\n")
			expect.Eventually(t, "every message", func() bool { return len(k.arrived(bot, slack, events)) >= len(want) })
			o.stop()
			expect.Equal(t, "what arrived", strings.Join(k.arrived(bot, slack, events), "\n"), strings.Join(want, "\n"))
		})
	}
}

// arrived returns a line for each message at each destination, sorted.
func (k kubelet) arrived(bot *botapi.Server, slack, events *receiver) (lines []string) {
	for _, line := range bot.Lines() {
		lines = append(lines, "Telegram: "+line)
	}
	for _, p := range slack.received() {
		for _, line := range strings.FieldsFunc(p.Text, func(r rune) bool { return r == '\n' }) {
			lines = append(lines, "Slack: "+line)
		}
	}
	for _, p := range events.received() {
		lines = append(lines, fmt.Sprintf("HTTP: %s %s", p.ID, expect.Must(json.Marshal(p.Data))))
	}
	list, err := k.api.EventsV1().Events(k.namespace).List(k.tb.Context(), metav1.ListOptions{FieldSelector: "reportingController=lastcall-watchdog"})
	expect.NoError(k.tb, err)
	for _, e := range list.Items {
		lines = append(lines, fmt.Sprintf("Event: %s %s %s %s/%s %s %s %s",
			e.Name, e.EventTime.UTC().Format(time.RFC3339Nano), e.Reason, e.Regarding.Kind, e.Regarding.Name, e.Related.Name, e.Related.FieldPath, e.Note))
	}
	slices.Sort(lines)
	return lines
}
