package v1

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	graceVariable = window.GracePeriodVar
	graceFlag     = "--grace-period"
	// maxValue is longer than any duration, and keeps an expansion small.
	maxValue = 256
)

// warnings checks the containers that run until the Pod is deleted.
func warnings(spec *corev1.PodSpec) []string {
	grace := podspec.GracePeriod(spec)
	var found []string
	for _, c := range spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			found = append(found, containerWarnings(&c, grace)...)
		}
	}
	for _, c := range spec.Containers {
		found = append(found, containerWarnings(&c, grace)...)
	}
	return found
}

func containerWarnings(c *corev1.Container, grace time.Duration) []string {
	var found []string
	warn := func(format string, args ...any) {
		found = append(found, fmt.Sprintf("container %q: ", c.Name)+fmt.Sprintf(format, args...))
	}
	const tooLong = "%s is %v, but the pod is killed after %v; lower it or raise terminationGracePeriodSeconds"

	if sleep := podspec.PreStopSleep(c); sleep > 0 && grace-sleep < podspec.KubeletFloor {
		warn("a preStop sleep of %v leaves under %v of the %v grace period; shorten it or raise terminationGracePeriodSeconds",
			sleep, podspec.KubeletFloor, grace)
	}
	if text := resolve(c, variable(c, graceVariable)); strings.TrimSpace(text) != "" && !strings.Contains(text, "$(") {
		switch declared, err := setting.Duration(text); {
		case err != nil:
			warn("%s is not a duration, so lastcall will not start; write 30 or 30s", graceVariable)
		case declared == 0:
			warn("%s is 0, so lastcall will not start; unset it for the default", graceVariable)
		case declared > grace:
			warn(tooLong, graceVariable, declared, grace)
		}
	}
	// Any program may have a flag of this name, so a value that lastcall cannot
	// read is no fault.
	if declared, err := setting.Duration(resolve(c, flagValue(c))); err == nil && declared > grace {
		warn(tooLong, graceFlag, declared, grace)
	}
	return found
}

// variable returns the value that the spec gives a variable. The last one wins.
func variable(c *corev1.Container, name string) string {
	for _, v := range slices.Backward(c.Env) {
		if v.Name == name {
			return v.Value
		}
	}
	return ""
}

// reference matches $(VARIABLE), and the $$ that escapes one.
var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// resolve expands the references whose values the spec gives, and leaves the rest.
func resolve(c *corev1.Container, value string) string {
	if len(value) > maxValue {
		return value
	}
	return reference.ReplaceAllStringFunc(value, func(match string) string {
		if found := variable(c, strings.Trim(match, "$()")); found != "" && len(found) <= maxValue {
			return found
		}
		return match
	})
}

// flagValue returns the value of the last --grace-period on the command line,
// which may be inside the script of "sh -c".
func flagValue(c *corev1.Container) (value string) {
	words := strings.Fields(strings.Join(slices.Concat(c.Command, c.Args), " "))
	for i, word := range words {
		name, inline, hasValue := strings.Cut(word, "=")
		switch {
		case name != graceFlag && name != graceFlag[1:]:
		case hasValue:
			value = inline
		case i+1 < len(words):
			value = words[i+1]
		}
	}
	return strings.Trim(value, `"';`)
}
