package guard_test

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func logTo(write func(line string)) *guard.Log {
	return guard.NewLog(func() logr.Logger { return funcr.New(func(_, line string) { write(line) }, funcr.Options{}) })
}

func TestABlockedLoggerIsAwaitedOnceAndLosesNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		unblocked, began := make(chan struct{}), time.Now()
		log := logTo(func(line string) { <-unblocked; lines = append(lines, line) })
		for i := range 100 {
			log.Logger().WithValues("n", i).Info("line")
		}
		expect.Equal(t, "the callers waited", time.Since(began), 50*time.Millisecond)
		close(unblocked)
		log.Flush(t.Context())
		expect.Equal(t, "lines", len(lines), 100)
		for i, line := range lines {
			expect.Equal(t, "line", line, `"level"=0 "msg"="line" "n"=`+strconv.Itoa(i))
		}
	})
}

func TestALoggerThatFailsGetsTheNextLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []func(){func() { panic("oh no") }, runtime.Goexit, func() {}}
		log := logTo(func(string) {
			step := steps[0]
			steps = steps[1:]
			step()
		})
		for range 3 {
			log.Logger().Info("line")
		}
		expect.Equal(t, "lines that were not written", len(steps), 0)
	})
}
