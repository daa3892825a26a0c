// Package warning finds the mistakes in a Pod template that leave a container no
// time to shut down. The webhook and the audit share it.
package warning

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/cmd/internal/shell"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const (
	graceVariable = budget.GracePeriodVar
	delayVariable = budget.DrainDelayVar
	graceFlag     = "--grace-period"
)

// For checks the containers that run until the Pod is deleted. It takes time
// linear in the template's size.
func For(template *corev1.PodTemplateSpec) (found []string) {
	muted, err := incident.Muted(template.Annotations)
	if muted {
		return nil
	} else if err != nil {
		found = append(found, err.Error())
	}
	grace := podspec.GracePeriod(&template.Spec)
	for _, c := range template.Spec.InitContainers {
		if podspec.IsSidecar(&c) {
			found = append(found, forContainer(&c, grace)...)
		}
	}
	for _, c := range template.Spec.Containers {
		found = append(found, forContainer(&c, grace)...)
	}
	return found
}

func forContainer(c *corev1.Container, grace time.Duration) (found []string) {
	env, sleep := environmentOf(c), shell.PreStopSleep(c)
	declared, badGrace := env.duration(graceVariable)
	_, badDelay := env.duration(delayVariable)
	for _, text := range []string{
		aboutHook(c, sleep, grace), badGrace, badDelay,
		aboutDeclared(graceVariable, declared, sleep, grace), aboutDeclared(graceFlag, flagGrace(c, env), sleep, grace),
	} {
		if text != "" {
			found = append(found, fmt.Sprintf("container %q: %s", c.Name, text))
		}
	}
	return found
}

func aboutHook(c *corev1.Container, sleep, grace time.Duration) string {
	switch hook := podspec.PreStop(c); {
	case hook != nil && hook.Exec != nil && shell.NeedsShell(hook.Exec.Command):
		return `the preStop command fails at once, because no shell reads it; write it as ["sh", "-c", "COMMAND"]`
	case sleep >= podspec.Forever:
		return `the preStop hook runs "sleep infinity", which uses up any grace period; give it a number of seconds`
	case shell.UsesUp(sleep, grace):
		return fmt.Sprintf("a preStop sleep of %v leaves under %v of the %v grace period; shorten it or raise terminationGracePeriodSeconds",
			sleep, podspec.KubeletFloor, grace)
	}
	return ""
}

// aboutDeclared compares the time that a setting promises lastcall with what it gets.
func aboutDeclared(name string, declared, sleep, grace time.Duration) string {
	const advice = "lower it or raise terminationGracePeriodSeconds"
	switch {
	case declared > grace:
		return fmt.Sprintf("%s is %v, but the pod is killed after %v; %s", name, declared, grace, advice)
	case declared > max(grace-sleep, podspec.KubeletFloor):
		return fmt.Sprintf("%s is %v, but a preStop sleep of %v leaves only %v of the grace period; %s",
			name, declared, min(sleep, grace), max(grace-sleep, 0), advice)
	}
	return ""
}

// environment holds the values that a container's spec gives its variables.
type environment map[string]string

func environmentOf(c *corev1.Container) environment {
	env := make(environment, len(c.Env))
	for _, v := range c.Env {
		env[v.Name] = v.Value // The last one wins.
	}
	return env
}

// duration reads one of lastcall's variables. It returns a warning if lastcall would
// refuse the value, and nothing if the spec does not show it.
func (env environment) duration(name string) (d time.Duration, warning string) {
	text := strings.TrimSpace(env.expand(env[name]))
	switch d, err := setting.Duration(text); {
	case text == "" || strings.Contains(text, "$("):
		return 0, ""
	case len(text) > setting.MaxDurationBytes:
		return 0, fmt.Sprintf("%s is not a duration: it is longer than %d bytes, so lastcall will not start; write 30 or 30s", name, setting.MaxDurationBytes)
	case err != nil:
		return 0, name + " is not a duration, so lastcall will not start; write 30 or 30s"
	case d == 0 && name == graceVariable:
		return 0, name + " is 0, so lastcall will not start; unset it for the default"
	default:
		return d, ""
	}
}

// reference matches $(VARIABLE), and the $$ that stands for one $. A name ends at
// the next $, so that no part of a text is searched twice.
var reference = regexp.MustCompile(`\$\$|\$\([^)$]+\)`)

// maxReferences and the length of a duration bound what an expansion adds to a text.
const maxReferences = 16

// expand replaces the references to variables that could hold a duration, as the
// kubelet does, and leaves the rest.
func (env environment) expand(text string) string {
	if len(text) > shell.MaxScript {
		return text
	}
	replaced := 0
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		value := env[strings.Trim(match, "$()")]
		if value == "" || len(value) > setting.MaxDurationBytes || replaced == maxReferences {
			return match
		}
		replaced++
		return value
	})
}

// flagGrace returns the --grace-period of the container's main program, or 0.
// Any program may have a flag of this name, so it counts only with another sign of
// lastcall, and a value that is not a duration is no fault.
func flagGrace(c *corev1.Container, env environment) (grace time.Duration) {
	argv := slices.Concat(c.Command, c.Args)
	if !slices.ContainsFunc(argv, func(word string) bool { return strings.Contains(word, graceFlag[1:]) }) {
		return 0
	}
	for i, word := range argv {
		argv[i] = env.expand(word)
	}
	hasVariable := slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return strings.HasPrefix(v.Name, "LASTCALL_") })
	for _, command := range shell.MainCommands(argv) {
		if hasVariable || usesLastcall(command) {
			declared, _ := setting.Duration(flagValue(command))
			grace = max(grace, declared)
		}
	}
	return grace
}

// usesLastcall recognizes kubebuilder's name for an operator's program, and
// lastcall's other flags.
func usesLastcall(command []string) bool {
	for i, word := range command {
		flag, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
		isProgram := i == 0 || command[i-1] == "exec" || command[i-1] == "--"
		if isProgram && path.Base(word) == "manager" || flag == "drain-delay" || flag == "run-hooks-on-failure" {
			return true
		}
	}
	return false
}

// flagValue returns the value of a command's last --grace-period.
func flagValue(command []string) (value string) {
	for i, word := range command {
		name, inline, hasValue := strings.Cut(word, "=")
		switch {
		case name != graceFlag && name != graceFlag[1:]:
		case hasValue:
			value = inline
		case i+1 < len(command):
			value = command[i+1]
		}
	}
	return value
}
