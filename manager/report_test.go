package manager_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("the file holds\n%s (%v), want\n%s", got, err, want)
	}
}

// Watchdogs of other versions read this format.
func TestTerminationLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := enterPod(t)
		r := newRig(t, ctrl.Options{}, manager.Options{})
		queue, sink := r.addAlerts()
		sink.SetError(errBroken)
		expect.NoError(t, queue.Send("lost"))
		r.add(hook("quick", takes(time.Second)), hook("stuck", hangs(t)),
			hook("leaky", func(context.Context) error { return errors.New("password=hunter2") }))
		if r.start().Report() != nil {
			t.Error("there is a report before the end")
		}

		r.signal()
		wantFile(t, path, `{"lastcall":1,"outcome":"shutting down","gracePeriod":"10s","ceiling":"9s","duration":"0s"}`)

		if err := r.exitsAfter(ceiling); err == nil || r.Report().Participants[1].Err == nil {
			t.Errorf("Start returned %v, and reported %+v", err, r.Report())
		}
		wantFile(t, path, `{"lastcall":1,"outcome":"abandoned","gracePeriod":"10s","ceiling":"9s","duration":"9.01s",`+
			`"queues":[{"name":"alerts","accepted":1,"delivered":0,"abandoned":1}],"participants":[`+
			`{"name":"stuck","kind":"hook","outcome":"overran","duration":"9s"},`+
			`{"name":"leaky","kind":"hook","outcome":"failed","duration":"0s"},`+
			`{"name":"quick","kind":"hook","outcome":"finished","duration":"1s"}]}`)
	})
}

func TestUnwritableTerminationLogIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Setenv("LASTCALL_TERMINATION_LOG", filepath.Join(t.TempDir(), "missing", "log"))
		r := newRig(t, ctrl.Options{}, manager.Options{}).start().signal()
		r.exitsCleanlyAfter(0)
		if len(r.log.Lines("Cannot write the termination log", "missing")) == 0 || r.Report().Outcome != manager.OutcomeFinished {
			t.Errorf("reported %+v\n%s", r.Report(), r.log)
		}
	})
}

type janitor struct{}

func (*janitor) Start(ctx context.Context) error { return sweep(ctx) }

func sweep(ctx context.Context) error { return stopsIn(0)(ctx) }

func TestParticipantsAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		addController(t, r, options(reconciler(func(context.Context) {})))
		r.add(&janitor{}, crmanager.RunnableFunc(sweep), worker{"by its method", false, sweep})
		r.start().signal().exitsCleanlyAfter(0)
		var got []string
		for _, p := range r.Report().Participants {
			got = append(got, p.Kind+" "+p.Name)
		}
		want := "runnable by its method, controller orders, runnable manager_test.janitor, runnable manager_test.sweep"
		if strings.Join(got, ", ") != want {
			t.Errorf("the participants are %q, want %s", got, want)
		}
	})
}
