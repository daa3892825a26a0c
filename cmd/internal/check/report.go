//go:build linux || darwin

package check

import (
	"cmp"
	"encoding/json"
	"os"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const reportVar = "LASTCALL_TERMINATION_LOG"

// clusterEnv tells a program that uses lastcall what it would know in a cluster. A
// variable that is set stays as it is.
func clusterEnv(opts options, reportPath string) []string {
	given, _ := budget.FromEnv() // A bad value is for the program to refuse.
	grace := cmp.Or(given.Variable, opts.gracePeriod-opts.preStop)
	limits := budget.Budget{Variable: grace, PreStop: opts.preStop, InCluster: true}.Limits()
	var env []string
	for name, value := range map[string]string{
		budget.GracePeriodVar: grace.String(),
		budget.DrainDelayVar:  limits.DrainDelay.String(),
		reportVar:             reportPath,
	} {
		if setting.Env(name) == "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// report is the part of a program's termination report that the check uses.
type report struct {
	Version int    `json:"lastcall"` // It is 0 if the program wrote no report.
	Outcome string `json:"outcome"`
	Queues  []struct {
		Name      string `json:"name"`
		Parked    int    `json:"parked"`
		Abandoned int    `json:"abandoned"`
	} `json:"queues"`
	Unprotected []struct {
		Kind  string `json:"kind"`
		Name  string `json:"name"`
		Count int    `json:"count"`
	} `json:"unprotected"`
}

// reportFile is where the program may write its report.
type reportFile struct {
	path     string
	modified time.Time // It tells a report that an earlier run left there.
}

func reportFileAt(path string) reportFile {
	f := reportFile{path: path}
	if info, err := os.Stat(path); err == nil {
		f.modified = info.ModTime()
	}
	return f
}

// read returns the zero report if the program wrote none, or a message of its own.
func (f reportFile) read() report {
	info, err := os.Stat(f.path)
	if err != nil || !info.Mode().IsRegular() || info.ModTime().Equal(f.modified) {
		return report{}
	}
	var r report
	if text, err := os.ReadFile(f.path); err != nil || json.Unmarshal(text, &r) != nil || r.Version == 0 {
		return report{}
	}
	return r
}
