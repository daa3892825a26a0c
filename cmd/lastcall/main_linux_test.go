package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestADaemonIsFoundAndKilled(t *testing.T) {
	t.Parallel()
	c := verdictCase{script: `trap 'exit 0' TERM; "$SELF" subject daemon >$DIR/pid` + idle, findings: "orphan", says: "sleep", count: 1}
	in := c.prepare(t).finish(t)
	c.check(t, in)
	expectGone(t, in.read("pid"))
}

// Only on Linux does the library know its ports.
func TestTheLibrarysOwnListOfWhatIsUnprotected(t *testing.T) {
	t.Parallel()
	c := verdictCase{args: library + "-flaw extra-port", findings: "unprotected", count: 1}
	in := c.prepare(t).finish(t)
	_, c.says, _ = strings.Cut(in.vars["RECEIVER"], ":")
	c.check(t, in)
}

// onTerminal starts the command on a new terminal, and returns all that it wrote there.
func onTerminal(t *testing.T, in *invocation, columns uint16) string {
	control := expect.Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer control.Close()
	fd := int(control.Fd())
	expect.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	expect.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columns}))
	terminal := expect.Must(os.OpenFile(fmt.Sprint("/dev/pts/", expect.Must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	in.Stdout, in.Stderr = terminal, terminal
	expect.NoError(t, in.Start())
	terminal.Close()
	_, _ = io.Copy(&in.stderr, control) // It ends with an error when the command has exited.
	return in.stderr.String()
}

func TestOnATerminal(t *testing.T) {
	const columns = 70
	each(t, map[string]string{"with colour": "", "NO_COLOR": "1"}, func(t *testing.T, noColor string) {
		var text string
		whenOnTime(t, func() *invocation {
			in := prepare(t, "check "+web+server+"-flaw no-delay")
			in.Env = append(in.Env, "TERM=xterm", "NO_COLOR="+noColor)
			text = onTerminal(t, in, columns)
			return in
		}).expectExit(t, 1)
		colour := regexp.MustCompile("\x1b\\[[0-9;]*m")
		expect.Equal(t, "it has colour", colour.MatchString(text), noColor == "")
		text = strings.ReplaceAll(colour.ReplaceAllString(text, ""), "\x1b[K", "")
		for _, pattern := range []string{
			`\r +\d\.\ds Sending 20 requests a second`,
			`requests passed +·?■[■·]*·{5} +\d+`, `requests failed +·{10,}■[■·]* +\d+`,
			`Pod deleted +·+▲·+ +0\.00s`, `SIGTERM +·+▲·+ `, `exit code 0 +·+▲`, `endpoint removed +·+▲·* +1\.00s`,
		} {
			expect.Equal(t, "it shows "+pattern, regexp.MustCompile(pattern).MatchString(text), true)
		}
		for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\r' || r == '\n' }) {
			expect.Equal(t, "the line fits: "+line, utf8.RuneCountInString(line) <= columns, true)
		}
	})
}
