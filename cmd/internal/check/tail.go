//go:build linux || darwin

package check

import (
	"regexp"
	"strings"
)

const (
	tailBytes = 8 << 10
	tailLines = 15
)

// controls matches what would change the colours or move the cursor of a terminal.
var controls = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]`)

// tail keeps the end of what is written to it.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.text = append(t.text, p...)
	if extra := len(t.text) - tailBytes; extra > 0 {
		t.text = append(t.text[:0], t.text[extra:]...)
	}
	return len(p), nil
}

func (t *tail) lines() []string {
	text := strings.TrimRight(printable(string(t.text)), " \t\n")
	if text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	return lines[max(0, len(lines)-tailLines):]
}

func printable(text string) string {
	return controls.ReplaceAllString(strings.ToValidUTF8(text, "?"), "")
}
