package report

import (
	"bytes"
	"encoding/json"
	"flag"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// The seed is fixed; pass -rapid.seed to explore others.
func init() { _ = flag.Set("rapid.seed", "1") }

func drawResult(t *rapid.T) (result window.Result, overran, abandoning int) {
	// Control characters and "<" grow sixfold in JSON.
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"a", "<", "\n", "\x00", "\xff", "世"}).Draw(t, "unit"),
			rapid.SampledFrom([]int{0, 10, 5000}).Draw(t, "length"))
	})
	outcomes := rapid.SampledFrom([]window.Outcome{window.Finished, window.Finished, window.Skipped, window.Overran})
	for range rapid.IntRange(0, 100).Draw(t, "tasks") {
		task := window.TaskResult{Kind: window.Hook, Name: text.Draw(t, "name"), Outcome: outcomes.Draw(t, "outcome")}
		if task.Outcome == window.Overran {
			task.Detail = text.Draw(t, "detail")
			overran++
		}
		result.Tasks = append(result.Tasks, task)
	}
	for range rapid.IntRange(0, 20).Draw(t, "queues") {
		queue := window.QueueResult{Name: text.Draw(t, "name")}
		if queue.Abandoned = rapid.SampledFrom([]int64{0, 0, 0, 1 << 60}).Draw(t, "abandoned"); queue.Abandoned > 0 {
			abandoning++
		}
		result.Queues = append(result.Queues, queue)
	}
	return result, overran, abandoning
}

func TestTerminationMessageFitsAndKeepsTheWorst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		result, overran, abandoning := drawResult(t)
		containers := rapid.SampledFrom([]int{0, 1, 3, 8, 20}).Draw(t, "containers")
		message := Of(result).message(File{Containers: containers}.limit())
		var got struct {
			Queues       []Queue
			Participants []struct{ Outcome window.Outcome }
			Omitted      int
		}
		if err := json.Unmarshal(message, &got); err != nil || len(message) > min(4096, 12*1024/max(containers, 1)) || bytes.ContainsRune(message, '\n') {
			t.Fatalf("%d bytes, %v: %s", len(message), err, message)
		}
		if all := len(result.Tasks) + len(result.Queues); len(got.Participants)+len(got.Queues)+got.Omitted != all {
			t.Fatalf("%d entries are not accounted for in %s", all, message)
		}
		bad, good := 0, 0
		count := func(isBad bool) {
			if isBad {
				bad++
			} else {
				good++
			}
		}
		for _, p := range got.Participants {
			count(p.Outcome == window.Overran)
		}
		for _, q := range got.Queues {
			count(q.Abandoned > 0)
		}
		if want := overran + abandoning; bad < min(want, 1) || bad < want && good > 0 {
			t.Fatalf("%d of %d pieces of bad news, beside %d good: %s", bad, want, good, message)
		}
	})
}
