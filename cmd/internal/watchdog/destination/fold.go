package destination

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

const (
	foldPeriod = 10 * time.Minute
	// maxFolds bounds the memory. Past it, reports of further workloads are not folded.
	maxFolds = 10_000
)

// folder keeps a chat readable. It passes on the first incident of a workload,
// counts those of the next ten minutes, and then sends the count as one line.
type folder struct {
	send func(text string) (taken bool) // It does not block.

	mu    sync.Mutex
	folds map[incident.WorkloadKey]*fold
}

type fold struct {
	end     *time.Timer
	reasons map[incident.Reason]int
}

func newFolder(send func(text string) bool) *folder {
	return &folder{send: send, folds: map[incident.WorkloadKey]*fold{}}
}

// add reports false if a chat's queue has refused the incident.
func (f *folder) add(i incident.Incident) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	workload := i.Workload.In(i.Namespace)
	if open := f.folds[workload]; open != nil {
		open.reasons[i.Reason]++
		return true
	}
	taken := f.send(i.Text)
	if taken && len(f.folds) < maxFolds {
		f.folds[workload] = &fold{reasons: map[incident.Reason]int{}, end: time.AfterFunc(foldPeriod, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.close(workload)
		})}
	}
	return taken
}

// OnShutdown sends the counts early, since they exist only in this process.
func (f *folder) OnShutdown(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for workload := range f.folds {
		f.close(workload)
	}
	return nil
}

// close sends a workload's count, if there is one. It needs the lock.
func (f *folder) close(workload incident.WorkloadKey) {
	open := f.folds[workload]
	if open == nil {
		return // The shutdown came just before the timer.
	}
	open.end.Stop()
	delete(f.folds, workload)
	var total int
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(open.reasons)) {
		total += open.reasons[reason]
		counts = append(counts, fmt.Sprint(open.reasons[reason], " ", reason))
	}
	if total > 0 {
		f.send(fmt.Sprintf("%v: %d more container(s) did not stop cleanly since the last message (%s).",
			workload, total, strings.Join(counts, ", ")))
	}
}
