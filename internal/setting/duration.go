// Package setting reads settings as people write them.
package setting

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// MaxDurationBytes is the length of the longest text that [Duration] reads.
const MaxDurationBytes = 256

// Duration reads seconds ("30", "1.5") or a Go duration ("30s", "1m 30s"), in
// any letter case. It refuses a negative value.
func Duration(text string) (time.Duration, error) {
	if text = strings.TrimSpace(text); len(text) > MaxDurationBytes {
		return 0, fmt.Errorf("a text of over %d bytes is not a duration: write 30 or 30s", MaxDurationBytes)
	}
	words := strings.Fields(strings.ToLower(text))
	clean := ""
	for i, word := range words {
		// "1 30" must not be read as 130.
		if i > 0 && isNumber(clean[len(clean)-1:]) && isNumber(word[:1]) {
			return 0, fmt.Errorf("%q is ambiguous: write 30 or 30s", text)
		}
		clean += word
	}
	if isNumber(strings.TrimLeft(clean, "+-")) {
		clean += "s"
	}
	d, err := time.ParseDuration(clean)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%q is not a duration: write 30 or 30s", text)
	case d < 0:
		return 0, fmt.Errorf("%q is negative", text)
	}
	return d, nil
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789.") == "" }

// Env returns a variable without the white space around it.
func Env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// EnvDuration reads a variable with [Duration]. It returns nil for one that is
// unset or blank.
func EnvDuration(name string) (*time.Duration, error) {
	text := Env(name)
	if text == "" {
		return nil, nil
	}
	d, err := Duration(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &d, nil
}

// InCluster reports whether the process runs in a Kubernetes Pod.
func InCluster() bool { return Env("KUBERNETES_SERVICE_HOST") != "" }
