package warning

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func sleeps(seconds int64) corev1.Container {
	return corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: seconds}}}}
}

func execs(argv ...string) corev1.Container {
	return corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: argv}}}}
}

func hook(script string) corev1.Container { return execs("sh", "-c", script) }

func declares(values ...string) (c corev1.Container) {
	c.Env = []corev1.EnvVar{{Name: "LONG", Value: "1m"}}
	for _, value := range values {
		c.Env = append(c.Env, corev1.EnvVar{Name: "LASTCALL_GRACE_PERIOD", Value: value})
	}
	return c
}

func runs(args ...string) corev1.Container {
	c := declares()
	c.Command, c.Args = args[:1], args[1:]
	return c
}

func with(c corev1.Container, name, value string) corev1.Container {
	c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	return c
}

func script(text string) corev1.Container { return runs("sh", "-c", text) }

func TestWarnings(t *testing.T) {
	const flagTooLong = "--grace-period is 1m0s, but the pod is killed after 30s"
	for name, tc := range map[string]struct {
		container corev1.Container
		want      string
	}{
		"nothing declared":               {},
		"a sleep that leaves 2 s":        {container: sleeps(28)},
		"a sleep that leaves 1 s":        {sleeps(29), "a preStop sleep of 29s leaves under 2s of the 30s grace period"},
		"a sleep command":                {hook("sleep 60"), "a preStop sleep of 1m0s"},
		"a sleep and a semicolon":        {hook("sleep 30;"), "a preStop sleep of 30s"},
		"a sleep and a command":          {hook("sleep 30 && server -s quit"), "a preStop sleep of 30s"},
		"a sleep for a variable's time":  {with(hook("sleep $WAIT"), "WAIT", "60"), "a preStop sleep of 1m0s"},
		"an endless sleep":               {execs("sleep", "infinity"), `"sleep infinity"`},
		"a hook in one word":             {execs("sleep 10"), "no shell reads it"},
		"a shell and its flag in one":    {execs("/bin/sh -c", "sleep 10"), "no shell reads it"},
		"a variable with no shell":       {execs("sleep", "$(WAIT)"), "no shell reads it"},
		"a path with a space":            {container: execs(`C:\Program Files\stop.exe`)},
		"a sleep and a variable":         {with(sleeps(20), "LASTCALL_GRACE_PERIOD", "30"), "is 30s, but a preStop sleep of 20s leaves only 10s"},
		"a variable for what is left":    {container: with(sleeps(20), "LASTCALL_GRACE_PERIOD", "10")},
		"a bad drain delay":              {with(declares(), "LASTCALL_DRAIN_DELAY", "five"), "LASTCALL_DRAIN_DELAY is not a duration"},
		"no drain delay":                 {container: with(declares(), "LASTCALL_DRAIN_DELAY", "0")},
		"another program's flag":         {container: runs("/usr/bin/reaper", "--role", "manager", "--grace-period=10m")},
		"an unknown program's flag":      {container: runs("--grace-period=10m")},
		"a flag beside our other flag":   {runs("/shop", "--drain-delay=1", "--grace-period=60"), flagTooLong},
		"a flag beside our variable":     {with(runs("--grace-period=60"), "LASTCALL_DRAIN_DELAY", "1"), flagTooLong},
		"a huge variable":                {declares(strings.Repeat("a ", 100_000)), "longer than 256 bytes"},
		"an equal variable":              {container: declares("30")},
		"a longer variable":              {declares(" 31S\n"), "LASTCALL_GRACE_PERIOD is 31s, but the pod is killed after 30s"},
		"an overridden variable":         {container: declares("60", "10")},
		"a variable by reference":        {declares("$(LONG)"), "LASTCALL_GRACE_PERIOD is 1m0s"},
		"an unknown reference":           {container: declares("$(ELSEWHERE)s")},
		"a blank variable":               {container: declares(" ")},
		"a bad variable":                 {declares("soon"), "is not a duration"},
		"a zero variable":                {declares("0s"), "is 0, so lastcall will not start"},
		"a reference with a unit":        {declares("$(LONG)30s"), "LASTCALL_GRACE_PERIOD is 1m30s"},
		"a flood of references":          {container: declares(strings.Repeat("$(LONG)", 1000))},
		"an escaped reference":           {container: declares("$$(LONG)")},
		"a flag with =":                  {runs("/manager", "--grace-period=60s"), flagTooLong},
		"a flag in two words":            {runs("/manager", "-grace-period", "60"), flagTooLong},
		"a flag by reference":            {runs("/manager", "--grace-period=$(LONG)"), flagTooLong},
		"a flag in a script":             {runs("sh", "-c", `exec /manager --grace-period="1m"`), flagTooLong},
		"an overridden flag":             {container: runs("/manager", "--grace-period=60", "--grace-period=30")},
		"a flag with no value":           {container: runs("/manager", "--grace-period")},
		"a script's last command":        {script("migrate && /manager --grace-period $(LONG) | tee log"), flagTooLong},
		"a script's background job":      {script("/manager --grace-period=60 &\nwait"), flagTooLong},
		"an exec in a condition":         {script("if ready; then exec /manager --grace-period=60; fi; exit 1"), flagTooLong},
		"a script's arguments":           {runs("sh", "-c", `exec /manager "$@"`, "sh", "--grace-period=60"), flagTooLong},
		"a shell behind tini":            {runs("tini", "--", "/bin/bash", "-ec", "/manager --grace-period=60"), flagTooLong},
		"the image's shell":              {runs("-c", "/manager --grace-period=60"), flagTooLong},
		"kubectl before the program":     {script("kubectl drain n --grace-period=120; exec /manager --grace-period=60"), flagTooLong},
		"a script with an escaped $":     {script("ID=$$(hostname); exec /manager --grace-period=60"), flagTooLong},
		"a verb as a flag's value":       {runs("/manager", "--mode", "drain", "--grace-period=60"), flagTooLong},
		"a verb as a folder's name":      {runs("/manager", "/var/drain", "--grace-period=60"), flagTooLong},
		"kubectl's flags, then a verb":   {container: runs("-n", "shop", "--v=2", "delete", "pod", "--grace-period=120")},
		"kubectl with the arguments":     {container: runs("sh", "-c", `kubectl drain "$@"`, "sh", "node", "--grace-period=120")},
		"arguments for a background job": {runs("sh", "-c", `/manager "$@" & wait`, "sh", "--grace-period=60"), flagTooLong},
		"kubectl in a script":            {container: script("kubectl drain --grace-period=120")},
		"kubectl in a loop":              {container: script("while true; do $KUBECTL drain $NODE --grace-period 120; done")},
		"kubectl as the command":         {container: runs("/bin/kubectl", "--grace-period=120", "replace")},
		"kubectl as the entry point":     {container: runs("drain", "node", "--grace-period=120")},
		"a helper before the program":    {container: script("./evict.sh --grace-period=120\nexec /manager")},
		"a flag in a comment":            {container: script("exec /manager # --grace-period=120")},
		"a broken script":                {container: script("exec /manager --grace-period=120 '")},
		"a similar flag":                 {container: runs("/manager", "--grace-period-ms=60000")},
	} {
		t.Run(name, func(t *testing.T) {
			tc.container.Name = "app"
			sidecar := tc.container
			sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			for _, spec := range []corev1.PodSpec{
				{Containers: []corev1.Container{tc.container}},
				{InitContainers: []corev1.Container{tc.container, sidecar}},
			} {
				got := For(&corev1.PodTemplateSpec{Spec: spec})
				if tc.want == "" && len(got) == 0 {
					continue
				}
				if tc.want == "" || len(got) != 1 || !strings.HasPrefix(got[0], `container "app": `) || !strings.Contains(got[0], tc.want) {
					t.Errorf("got %q, want %q", got, tc.want)
				}
			}
		})
	}
	noGrace := corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{}}}
	if got := For(&corev1.PodTemplateSpec{Spec: noGrace}); got != nil {
		t.Errorf("no grace period and no sleep: got %q", got)
	}
}

func TestTheMuteAnnotation(t *testing.T) {
	for value, want := range map[string]int{"true": 0, "Yes": 0, "false": 1, "": 1, "ture": 2} {
		template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{sleeps(30)}}}
		template.Annotations = map[string]string{"lastcall-k8s.github.io/mute": " " + value + "\n"}
		if got := For(&template); len(got) != want {
			t.Errorf("%q: got %q, want %d warning(s)", value, got, want)
		}
	}
}
