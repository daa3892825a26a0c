package main

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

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
	if !strings.Contains(string(saved), `"pod":"killed"`) {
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

// testdata/parked-v1 is the --store-dir of the first release, after one kill with
// all four destinations down.
func TestWhatTheFirstReleaseParkedIsDelivered(t *testing.T) {
	k, dir := kubelet{t, cluster(t), "default"}, t.TempDir()
	expect.NoError(t, os.CopyFS(dir, os.DirFS("testdata/parked-v1")))
	k.recordForeignEvent()
	bot, slack, events := &botapi.Server{}, newReceiver(t), newReceiver(t)
	botServer := httptest.NewServer(bot)
	defer botServer.Close()
	o := start(t, []string{
		"SLACK_WEBHOOK_URL=" + slack.url, "HTTP_SINK_URL=" + events.url,
		"TELEGRAM_BOT_TOKEN=" + botapi.Token, "TELEGRAM_CHAT_ID=5", "TELEGRAM_BASE_URL=" + botServer.URL,
	}, "--store-dir", dir, "--namespaces", k.namespace)
	k.awaitEvent("parked")
	expect.Eventually(t, "every destination", func() bool { return len(bot.Lines()) > 0 && len(slack.received()) > 0 && len(events.received()) > 0 })
	o.stop()

	const text = "Pod default/parked: container app of pod parked was killed at the end of its grace period of 7s. " +
		"Make it exit on SIGTERM, or raise terminationGracePeriodSeconds."
	event := events.received()[0]
	if got := append(bot.Lines(), slack.received()[0].Text, event.Data.Text); !slices.Equal(got, []string{text, text, text}) {
		t.Errorf("got %q", got)
	}
	expect.Equal(t, "the CloudEvent's id", event.ID, "zui2ttaca6j77kek-1")
}
