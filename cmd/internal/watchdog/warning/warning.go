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
	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	graceVariable = window.GracePeriodVar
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
	warn := func(format string, args ...any) {
		found = append(found, fmt.Sprintf("container %q: ", c.Name)+fmt.Sprintf(format, args...))
	}
	const tooLong = "%s is %v, but the pod is killed after %v; lower it or raise terminationGracePeriodSeconds"

	if sleep := shell.PreStopSleep(c); sleep > 0 && grace-sleep < podspec.KubeletFloor {
		warn("a preStop sleep of %v leaves under %v of the %v grace period; shorten it or raise terminationGracePeriodSeconds",
			sleep, podspec.KubeletFloor, grace)
	}
	env := environmentOf(c)
	if text := strings.TrimSpace(env.expand(env[graceVariable])); text != "" && !strings.Contains(text, "$(") {
		switch declared, err := setting.Duration(text); {
		case len(text) > setting.MaxDurationBytes:
			warn("%s is not a duration: it is longer than %d bytes, so lastcall will not start; write 30 or 30s", graceVariable, setting.MaxDurationBytes)
		case err != nil:
			warn("%s is not a duration, so lastcall will not start; write 30 or 30s", graceVariable)
		case declared == 0:
			warn("%s is 0, so lastcall will not start; unset it for the default", graceVariable)
		case declared > grace:
			warn(tooLong, graceVariable, declared, grace)
		}
	}
	if declared := flagGrace(c, env); declared > grace {
		warn(tooLong, graceFlag, declared, grace)
	}
	return found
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
// Any program may have a flag of this name, so a value that is not a duration is
// no fault.
func flagGrace(c *corev1.Container, env environment) (grace time.Duration) {
	argv := slices.Concat(c.Command, c.Args)
	if !slices.ContainsFunc(argv, func(word string) bool { return strings.Contains(word, graceFlag[1:]) }) {
		return 0
	}
	for i, word := range argv {
		argv[i] = env.expand(word)
	}
	for _, command := range shell.MainCommands(argv) {
		if !isKubectl(command) {
			declared, _ := setting.Duration(flagValue(command))
			grace = max(grace, declared)
		}
	}
	return grace
}

// isKubectl says whether a command's --grace-period is that of the Pods that it
// deletes. The verbs cover an image whose entry point is kubectl.
func isKubectl(command []string) bool {
	isFlagValue := false
	for _, word := range command {
		if strings.Contains(word, "=") {
			isFlagValue = false
			continue
		}
		if name := path.Base(word); name == "kubectl" || name == "oc" || !isFlagValue && (word == "drain" || word == "delete") {
			return true
		}
		isFlagValue = strings.HasPrefix(word, "-")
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
