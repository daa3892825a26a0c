//go:build linux || darwin

package check

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// A text is wrapped at the terminal's width, within these limits.
const (
	minWidth     = 40
	defaultWidth = 80
	maxWidth     = 100
)

// style is the parameter of an ANSI escape sequence.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

// screen is where text for a person goes.
type screen struct {
	io.Writer
	terminal, colour bool
	width            int
}

func screenOf(file *os.File) screen {
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	if err != nil || os.Getenv("TERM") == "dumb" {
		return screen{Writer: file, width: maxWidth}
	}
	width := cmp.Or(int(size.Col), defaultWidth)
	return screen{Writer: file, terminal: true, colour: os.Getenv("NO_COLOR") == "", width: min(max(width, minWidth), maxWidth)}
}

func (s screen) paint(how style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(how) + "m" + text + "\x1b[0m"
}

// paragraph writes text with an indent, and breaks its lines between words.
func (s screen) paragraph(indent, text string) {
	line := indent
	for word := range strings.FieldsSeq(text) {
		if line != indent && utf8.RuneCountInString(line+word) >= s.width {
			fmt.Fprintln(s, strings.TrimRight(line, " "))
			line = indent
		}
		line += word + " "
	}
	fmt.Fprintln(s, strings.TrimRight(line, " "))
}
