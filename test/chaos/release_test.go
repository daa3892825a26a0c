//go:build unix

package chaos

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"sync"
	"syscall"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/test/chaos/internal/replica"
)

// firstRelease is the commit whose stored messages every later one must read.
const firstRelease = "93eaa55"

// buildFirstRelease returns a replica's binary. It is built with today's
// dependencies and the test's own flags, so that little has to be compiled.
func buildFirstRelease(t *testing.T) string {
	const root = "../.."
	dir := t.TempDir()
	run := func(in, name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = in
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("building commit %s, which needs the whole git history: %v: %v\n%s", firstRelease, cmd, err, output)
		}
	}
	run(root, "git", "archive", "--output", filepath.Join(dir, "source.tar"), firstRelease, "flush", "internal")
	run(dir, "tar", "-xf", "source.tar")
	run(root, "cp", "go.mod", "go.sum", dir)
	expect.NoError(t, os.CopyFS(filepath.Join(dir, "test/chaos/internal"), os.DirFS("internal")))

	build := []string{"build", "-buildvcs=false", "-o", "released"}
	info, _ := debug.ReadBuildInfo()
	for _, setting := range info.Settings {
		if setting.Key == "-race" {
			build = append(build, "-race="+setting.Value)
		}
	}
	run(dir, "go", append(build, "./test/chaos/internal/released")...)
	return filepath.Join(dir, "released")
}

func TestWithTheFirstRelease(t *testing.T) {
	t.Parallel()
	binary := buildFirstRelease(t)
	var wg sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *fleet){
		"an upgrade":              testUpgrade,
		"a rollback":              testRollback(syscall.SIGTERM),
		"a rollback after a kill": testRollback(syscall.SIGKILL),
		"side by side":            testSideBySide,
	} {
		wg.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := newFleet(t, replica.Location{Dir: t.TempDir()})
				f.releasedBinary = binary
				test(t, f)
			})
		})
	}
	wg.Wait()
}

// The first release leaves one blob that it had claimed, and one that it has parked.
func testUpgrade(t *testing.T, f *fleet) {
	f.park(plan{Released: true, Send: 30})
	f.stop(f.start(plan{Released: true, KillAfter: "outage 1"}), 0)
	f.park(plan{Released: true, Send: 20})
	f.drain(plan{})
	if sum := f.audit(); sum.Kills != 1 || sum.HandedOver != 50 || sum.Duplicated != 0 {
		t.Errorf("want 1 kill, and 50 messages handed over once each; got %+v", sum)
	}
}

// The first release finds merged blobs, a heartbeat or a farewell, and real expiries.
func testRollback(signal syscall.Signal) func(*testing.T, *fleet) {
	return func(t *testing.T, f *fleet) {
		f.realExpiry = true
		p := f.start(plan{Send: 40, Sync: true})
		f.awaitEvent(p, "copy")
		f.awaitEvent(p, "alive")
		f.stop(p, signal)
		f.drain(plan{Released: true})
		if sum := f.audit(); sum.Confirmed != 40 || sum.HandedOver != 40 || signal == syscall.SIGTERM && sum.Duplicated != 0 {
			t.Errorf("want 40 messages confirmed and handed over; got %+v", sum)
		}
	}
}

func testSideBySide(t *testing.T, f *fleet) {
	f.park(plan{Released: true, Send: 30})
	// This one holds its messages for longer than the first release respects.
	holder := f.start(plan{Send: 20, Sync: true})
	holder.reaches("ready")
	var wg sync.WaitGroup
	for slot := range uint64(2) {
		rng := rand.New(rand.NewPCG(*seed, slot))
		wg.Go(func() {
			for generation := range *generations {
				p := calmPlan(rng)
				if released := slot == 0; released {
					p = plan{Released: true, Send: p.Send, SinkTakes: p.SinkTakes}
				}
				live(f, rng, p, []syscall.Signal{syscall.SIGTERM, syscall.SIGTERM, syscall.SIGKILL}[generation%3])
			}
		})
	}
	wg.Wait()
	old := f.start(plan{Released: true, SinkTakes: -1})
	if !old.await(patience, func() bool { return old.delivered(holder.plan.Name + "/19") }) {
		t.Error("the first release did not take the blobs of a living replica")
	}
	f.stop(holder, syscall.SIGTERM)
	f.stop(old, syscall.SIGTERM)
	f.drain(plan{Released: true}, plan{})
	t.Logf("seed %d: %+v", *seed, f.audit())
}
