package incident

import (
	"fmt"
	"strings"
)

// MuteAnnotation is set to "true" on a Pod template to turn off the workload's
// reports, warnings and alerts.
const MuteAnnotation = "lastcall-k8s.github.io/mute"

// Muted reads [MuteAnnotation]. A value that is neither true nor false mutes
// nothing, and is an error.
func Muted(annotations map[string]string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(annotations[MuteAnnotation])) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0", "":
		return false, nil
	}
	return false, fmt.Errorf(`the annotation %s mutes nothing, because it is neither "true" nor "false"`, MuteAnnotation)
}
