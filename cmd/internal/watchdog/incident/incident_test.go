package incident

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/manager"
)

var deadline = time.Date(2027, 1, 6, 8, 0, 0, 0, time.UTC)

func stop(exitCode int32, reason string, early time.Duration, message string) Stop {
	return Stop{
		Pod:       &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "checkout-1"}},
		Workload:  Workload{Kind: "Deployment", Name: "checkout"},
		Container: "app", Grace: 90 * time.Second, Deadline: deadline,
		State: &corev1.ContainerStateTerminated{
			ExitCode: exitCode, Reason: reason, Message: message, FinishedAt: metav1.NewTime(deadline.Add(-early)),
		},
	}
}

func undeleted(s Stop) Stop {
	s.Deadline = time.Time{}
	return s
}

func hooked(s Stop, command ...string) Stop {
	hook := &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: command}}
	s.Pod.Spec.Containers = []corev1.Container{{Name: s.Container, Lifecycle: &corev1.Lifecycle{PreStop: hook}}}
	return s
}

func TestOf(t *testing.T) {
	const (
		stopping = `{"lastcall":1,"outcome":"shutting down"}` + "\n"
		finished = `{"lastcall":1,"outcome":"finished"}`
		failed   = `{"lastcall":1,"outcome":"failed","participants":[{"name":"commit","outcome":"failed"}]}`
		overran  = `{"lastcall":1,"outcome":"overran","participants":[{"name":"traces","outcome":"overran"},{"name":"web","outcome":"finished"}]}`
		cut      = `{"lastcall":1,"outcome":"overran","participants":[{"name":"web","outcome":"overran","detail":"3 request(s) cut: 3 on /orders"}],` +
			`"unprotected":[{"kind":"goroutine","name":"main.notify","count":20},{"kind":"port","name":"9090"}]}`
		rejected  = `{"lastcall":1,"outcome":"finished","queues":[{"name":"alerts","rejected":2}],"unprotected":[{"kind":"port","name":"9090"}]}`
		abandoned = `{"lastcall":1,"outcome":"abandoned","queues":[{"name":"alerts","abandoned":7},{"name":"fine"}],` +
			`"participants":[{"name":"traces","outcome":"overran"}]}`
	)
	for name, tc := range map[string]struct {
		stop   Stop
		reason Reason
		says   string
	}{
		"killed at the deadline":     {stop(137, "Error", 0, ""), GracePeriodExceeded, "exit on SIGTERM, or raise terminationGracePeriodSeconds"},
		"killed after the floor":     {stop(137, "Error", -3*time.Second, "bye"), GracePeriodExceeded, "exit on SIGTERM"},
		"killed, on a slow clock":    {stop(137, "Error", 2*time.Second, ""), GracePeriodExceeded, "exit on SIGTERM"},
		"killed early":               {stop(137, "Error", time.Minute, ""), KilledDuringShutdown, "node shutdown"},
		"killed in mid-shutdown":     {stop(137, "Error", 0, stopping), GracePeriodExceeded, "lower LASTCALL_GRACE_PERIOD"},
		"killed after its shutdown":  {stop(137, "Error", 0, finished), GracePeriodExceeded, "as soon as Start returns"},
		"killed after a loss":        {stop(137, "Error", 0, abandoned), GracePeriodExceeded, `7 message(s) in queue "alerts"`},
		"killed by a probe":          {undeleted(stop(137, "Error", 0, stopping)), ShutdownUnfinished, "exit code 137"},
		"OOM in mid-shutdown":        {stop(137, "OOMKilled", 0, stopping), ShutdownUnfinished, "memory limit"},
		"overran":                    {stop(1, "Error", time.Second, overran), ShutdownOverran, `Overran: "traces".`},
		"abandoned, with exit 0":     {stop(0, "Completed", 0, abandoned), MessagesAbandoned, `queue "alerts". Overran: "traces".`},
		"requests cut":               {stop(1, "Error", 0, cut), ShutdownOverran, `Make "web" finish sooner, or raise terminationGracePeriodSeconds. Overran: "web" (3 request(s) cut).`},
		"killed after rejections":    {stop(137, "Error", 0, rejected), GracePeriodExceeded, `Rejected: 2 message(s) in queue "alerts".`},
		"killed in a long hook":      {hooked(stop(137, "Error", -2*time.Second, stopping), "sleep", "90"), GracePeriodExceeded, "Its preStop hook sleeps through that time. Shorten the hook, or raise"},
		"killed with another hook":   {hooked(stop(137, "Error", 0, ""), "/drain"), GracePeriodExceeded, "Its preStop hook counts toward that time"},
		"failed":                     {stop(1, "Error", 0, failed), ShutdownFailed, `Look in its log for the error. Failed: "commit".`},
		"behind a runtime's message": {stop(1, "Error", 0, "{runtime}: said this: "+overran), ShutdownOverran, `Overran: "traces".`},
		"cut by the kubelet":         {stop(1, "Error", 0, overran[:len(overran)-20]), ShutdownOverran, `Overran: "traces".`},

		"restarted by the kubelet":   {stop: stop(137, "RestartingAllContainers", 0, stopping)},
		"clean":                      {stop: stop(0, "Completed", 0, finished)},
		"ended by SIGTERM":           {stop: stop(143, "Error", 0, "")},
		"OOM":                        {stop: stop(137, "OOMKilled", 0, "")},
		"lost by the kubelet":        {stop: stop(137, "ContainerStatusUnknown", 0, "")},
		"killed without a deletion":  {stop: undeleted(stop(137, "Error", 0, ""))},
		"killed before the deletion": {stop: stop(137, "Error", 2*time.Minute, "")},
		"another program's JSON":     {stop: stop(1, "Error", 0, `{"outcome":"overran"}`)},
		"a later version":            {stop: stop(1, "Error", 0, `{"lastcall":2,"outcome":"overran"}`)},
		"a damaged report":           {stop: stop(1, "Error", 0, `{"lastcall":1,"outcome":"overran","queues":3}`)},
		"an oversized report":        {stop: stop(1, "Error", 0, overran+strings.Repeat(" ", maxMessage))},
	} {
		t.Run(name, func(t *testing.T) {
			got, found := Of(tc.stop)
			if found != (tc.reason != "") || got.Reason != tc.reason {
				t.Fatalf("got %+v, want reason %q", got, tc.reason)
			}
			if !found {
				return
			}
			if !Suspect(tc.stop.State) {
				t.Error("not suspect, so the cache would drop it")
			}
			for _, part := range []string{"Deployment shop/checkout", "container app", "pod checkout-1", "grace period of 90s", tc.says} {
				if !strings.Contains(got.Text, part) {
					t.Errorf("%q does not say %q", got.Text, part)
				}
			}
		})
	}
}

// Raising terminationGracePeriodSeconds does nothing for a process that cannot see it.
func TestAReportSaysWhenLastcallHadLessTimeThanThePod(t *testing.T) {
	for _, outcome := range []manager.Outcome{manager.OutcomeOverran, manager.OutcomeAbandoned} {
		for had, want := range map[string]bool{"10s": true, "1m28.2s": false, "1m30s": false, "0s": false, "-1s": false} {
			got, _ := Of(stop(1, "Error", 0, fmt.Sprintf(`{"lastcall":1,"outcome":%q,"gracePeriod":%q}`, outcome, had)))
			if got.Text == "" || strings.Contains(got.Text, "lastcall had only "+had) != want {
				t.Errorf("%s with %s: %q", outcome, had, got.Text)
			}
		}
	}
}

func TestForeignTextStaysOneBoundedLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.StringN(0, 80, 80), rapid.StringOf(rapid.RuneFrom([]rune("\n\r\x1b\u202e\"%é"))))
		report := manager.Report{Version: 1, Outcome: manager.OutcomeAbandoned}
		for _, n := range rapid.SliceOfN(name, 0, 8).Draw(t, "names") {
			report.Queues = append(report.Queues, manager.QueueReport{Name: n, Abandoned: 1})
			report.Participants = append(report.Participants, manager.ParticipantReport{Name: n, Outcome: manager.OutcomeOverran})
		}
		message, err := json.Marshal(report)
		if err != nil {
			t.Fatal(err)
		}
		s := stop(137, "Error", 0, string(message))
		s.Workload = Workload{Kind: name.Draw(t, "kind"), Name: strings.Repeat(name.Draw(t, "owner"), 100)}
		got, _ := Of(s)
		if utf8.RuneCountInString(got.Workload.Name) > maxObjectName {
			t.Fatalf("the workload is %q", got.Workload.Name)
		}
		if n := utf8.RuneCountInString(got.Text); n == 0 || n > 1800 || !utf8.ValidString(got.Text) ||
			strings.ContainsFunc(got.Text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%d characters: %q", n, got.Text)
		}
	})
}

func TestLongListsAreCounted(t *testing.T) {
	hook := `{"name":"` + strings.Repeat("é", 100) + `","outcome":"overran"}`
	got, _ := Of(stop(1, "Error", 0, `{"lastcall":1,"outcome":"overran","participants":[`+strings.Repeat(hook+",", 4)+hook+`]}`))
	want := "Overran: " + strings.Repeat(`"`+strings.Repeat("é", 59)+`…", `, 3) + "and 2 more."
	if !strings.HasSuffix(got.Text, want) {
		t.Errorf("got %q, want it to end in %q", got.Text, want)
	}
}

func TestACutReportIsReadAsFarAsItGoes(t *testing.T) {
	const whole = `{"lastcall":1,"outcome":"abandoned","gracePeriod":"10s","queues":[{"name":"a \"],é","abandoned":123}],` +
		`"participants":[{"name":"web","outcome":"overran","detail":"3 requests: {\"lastcall\":2"}],"omitted":12}`
	for n := range len(whole) + 1 {
		text := whole[:n]
		report := parseReport("the runtime: " + text)
		said := strings.Join(details(report), " ")
		for part, read := range map[string]bool{
			`"outcome":"abandoned"`: report.Outcome == manager.OutcomeAbandoned,
			`"abandoned":123}`:      strings.Contains(said, " message(s)"),
			`"outcome":"overran"`:   strings.Contains(said, `Overran: "web"`),
		} {
			if read != strings.Contains(text, part) {
				t.Errorf("%s gave %+v", text, report)
			}
		}
	}
}

func TestASidecarIsNotBlamedForTheMainContainer(t *testing.T) {
	ended := func(code int32, early time.Duration) corev1.ContainerState {
		return corev1.ContainerState{Terminated: stop(code, "", early, "").State}
	}
	for name, tc := range map[string]struct {
		main corev1.ContainerState
		says string // empty for no report
	}{
		"killed":            {main: ended(137, 0)},
		"still running":     {main: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		"only just in time": {ended(0, time.Second), "because container main had used that time up. Make main exit sooner"},
		"in good time":      {ended(0, time.Minute), "Make it exit on SIGTERM"},
		"never started":     {says: "Make it exit on SIGTERM"},
	} {
		s := stop(137, "Error", -2*time.Second, "")
		s.Pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: s.Container}}
		s.Pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "quick", State: ended(0, time.Minute)}, {Name: "main", State: tc.main}}
		if got, found := Of(s); found != (tc.says != "") || got.InitContainer != found || !strings.Contains(got.Text, tc.says) {
			t.Errorf("%s: got %q, want %q", name, got.Text, tc.says)
		}
	}
}

func TestTheIDNamesOneRunOfOneContainer(t *testing.T) {
	id := func(change func(*Stop)) string {
		s := stop(137, "Error", 0, "")
		change(&s)
		got, _ := Of(s)
		return got.ID
	}
	first := id(func(*Stop) {})
	if other := id(func(s *Stop) { s.Workload.Name, s.Deadline = "other", deadline.Add(time.Minute) }); first == "" || other != first {
		t.Errorf("a replica that saw other events has the ID %q, not %q", other, first)
	}
	for name, change := range map[string]func(*Stop){
		"Pod":       func(s *Stop) { s.Pod.UID = "other" },
		"container": func(s *Stop) { s.Container = "other" },
		"run":       func(s *Stop) { s.State.ContainerID = "other" },
		"end":       func(s *Stop) { s.State.FinishedAt.Time = deadline.Add(time.Second) },
	} {
		if id(change) == first {
			t.Errorf("another %s has the same ID", name)
		}
	}
}
