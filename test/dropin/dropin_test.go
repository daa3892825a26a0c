package main

import (
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

const unprotected = "A port is not protected by the shutdown"

// load is steady traffic of one kind.
type load struct {
	answered atomic.Int64
	stop     func() traffic.Tally
}

func startLoad(t *testing.T, perSecond int, call func(int) error) *load {
	l := &load{}
	l.stop = traffic.Steady(perSecond, func(n int) error {
		defer l.answered.Add(1)
		return call(n)
	})
	t.Cleanup(func() { l.stop() })
	return l
}

// awaitMoreCalls waits until each load has had ten more answers.
func awaitMoreCalls(t *testing.T, loads map[string]*load) {
	goals := map[string]int64{}
	for name, l := range loads {
		goals[name] = l.answered.Load() + 10
	}
	for name, l := range loads {
		expect.Eventually(t, "more "+name, func() bool { return l.answered.Load() >= goals[name] })
	}
}

func TestAfterTheChecklistNothingIsLost(t *testing.T) {
	t.Parallel()
	receiver := newSlowReceiver(t)
	p := start(t, "checklist", "--receiver", receiver.url, "--drain-delay", "8s")
	p.awaitLog(`"ceiling":"1m59s"`) // from the chart's grace period
	p.callWebhookForConfigMaps()
	expect.Eventually(t, "the first reconcile", func() bool { return len(p.reconciled()) > 0 })

	loads := map[string]*load{
		"admissions": startLoad(t, 20, p.createConfigMap),
		"alerts":     startLoad(t, 50, p.postAlert),
		"gRPC calls": startLoad(t, 50, p.grpcCaller()),
	}
	awaitMoreCalls(t, loads)
	p.signal()

	// A Service goes on sending requests for a moment after the Pod has become unready.
	expect.Eventually(t, "readiness to fail", func() bool { return !p.isReady() })
	awaitMoreCalls(t, loads)
	for name, l := range loads {
		if tally := l.stop(); len(tally.Failures) > 0 {
			t.Errorf("%d of %d %s failed: %v", len(tally.Failures), tally.Calls, name, tally.Failures[0])
		}
	}

	// Every notification is still in its goroutine when the servers have closed.
	expect.Eventually(t, "the end of the drain delay", func() bool { return refuses(p.httpAddr) && refuses(p.grpcAddr) })
	close(receiver.release)
	expect.NoError(t, p.wait())

	var alerts []string
	for n := range loads["alerts"].stop().Calls {
		alerts = append(alerts, alertName(n))
	}
	wantSame(t, "notifications", receiver.received(), alerts)
	wantSame(t, "lines in the journal", strings.Fields(p.file("journal")), alerts)
	wantSame(t, "Events about alerts", p.objectsWithEvent("Notified"), alerts)
	wantSame(t, "Events about ConfigMaps", p.objectsWithEvent("Reconciled"), p.reconciled())

	lease := expect.Must(p.api.CoordinationV1().Leases(p.namespace).Get(t.Context(), operatorName, metav1.GetOptions{}))
	expect.Equal(t, "the Lease's holder", ptr.Deref(lease.Spec.HolderIdentity, ""), "")
	if report := p.file("report"); !strings.Contains(report, `{"lastcall":1,"outcome":"finished",`) {
		t.Errorf("the report is %s", report)
	}
	for _, part := range []string{unprotected, "forbidden", `"level":"error"`} {
		if p.logged(part) {
			t.Errorf("the log says %s", part)
		}
	}
}

func TestAfterTheShortDiffTheLogNamesTheUnprotectedPorts(t *testing.T) {
	t.Parallel()
	p := start(t, "short-diff")
	for _, address := range []string{p.httpAddr, p.grpcAddr} {
		p.awaitLog(unprotected, `"address":"`+address+`"`)
	}
	expect.Eventually(t, "the webhook server", func() bool { return !refuses(p.webhookAddr) })
	p.callWebhookForConfigMaps()
	p.signal()
	expect.NoError(t, p.wait())

	// The ports of the webhook and the probes are not named.
	expect.Equal(t, "the number of ports named", strings.Count(p.file("log"), unprotected), 2)
	expect.Equal(t, "the ports in the report", strings.Count(p.file("report"), `"kind":"port"`), 2)
}

func TestWithTheShortDiffAndServeHTTPNoNotificationIsLost(t *testing.T) {
	t.Parallel()
	receiver := newSlowReceiver(t)
	p := start(t, "short-diff", "--serve-http", "--receiver", receiver.url)
	expect.Eventually(t, "the servers", func() bool { return !refuses(p.httpAddr) && !refuses(p.grpcAddr) })
	var alerts []string
	for n := range 20 {
		expect.NoError(t, p.postAlert(n))
		alerts = append(alerts, alertName(n))
	}
	p.signal()

	// Every notification is still in its bare goroutine when the server has closed.
	expect.Eventually(t, "the end of the drain delay", func() bool { return refuses(p.httpAddr) })
	close(receiver.release)
	expect.NoError(t, p.wait())
	wantSame(t, "notifications", receiver.received(), alerts)
	wantSame(t, "lines in the journal", strings.Fields(p.file("journal")), alerts)
	wantSame(t, "Events about alerts", p.objectsWithEvent("Notified"), alerts)
}

func refuses(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err != nil
}

// reconciled returns the names of the ConfigMaps for which the operator has recorded an Event.
func (p *process) reconciled() (names []string) {
	list := expect.Must(p.api.CoreV1().ConfigMaps(p.namespace).List(p.t.Context(), metav1.ListOptions{LabelSelector: reconciledLabel}))
	for _, configMap := range list.Items {
		names = append(names, configMap.Name)
	}
	return names
}

// objectsWithEvent returns the names of the objects that have an Event with the reason.
func (p *process) objectsWithEvent(reason string) (names []string) {
	list := expect.Must(p.api.CoreV1().Events(p.namespace).List(p.t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))
	for _, event := range list.Items {
		names = append(names, event.InvolvedObject.Name)
	}
	return names
}

func wantSame(t *testing.T, what string, got, want []string) {
	t.Helper()
	t.Logf("%s: %d of %d", what, len(got), len(want))
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
