// Package shell reads the shell scripts in a container's spec, without running them.
package shell

import (
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"mvdan.cc/sh/v3/syntax"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
)

// MaxScript is the length in bytes of the longest shell script that is read.
const MaxScript = 16 << 10

// MaxBrackets is the most opening brackets that a script may have. The parser
// needs several kilobytes of stack for each one that is open.
const MaxBrackets = 1000

var (
	shells = []string{"sh", "ash", "bash", "dash", "ksh", "zsh"}
	// launchers run the command that their arguments name.
	launchers = []string{"busybox", "env", "exec"}
)

// PreStopSleep returns how long a container's preStop hook would sleep if all
// its commands succeeded. It counts a sleep action, a sleep command, and the
// sleep commands that a shell script runs whatever happens. It does not count a
// sleep in a loop or a condition, one whose length the container's spec does not
// show, or any in a script that is too large to read.
func PreStopSleep(c *corev1.Container) time.Duration {
	switch hook := podspec.PreStop(c); {
	case hook == nil:
		return 0
	case hook.Sleep != nil:
		return podspec.Seconds(hook.Sleep.Seconds)
	case hook.Exec != nil:
		return execSleep(hook.Exec.Command, c.Env)
	}
	return 0
}

// UsesUp reports whether a preStop sleep leaves a program no more time than the
// kubelet would give it anyway.
func UsesUp(sleep, grace time.Duration) bool { return sleep > 0 && grace-sleep < podspec.KubeletFloor }

// NeedsShell reports whether an exec hook is written for a shell that it does not
// start, as ["sleep 10"] and ["sleep", "$WAIT"] are. Such a hook fails at once.
func NeedsShell(argv []string) bool {
	if len(argv) == 0 {
		return false
	}
	if words := strings.Fields(argv[0]); len(words) > 1 {
		isPathWithSpace := strings.ContainsAny(words[0], `/\`) && strings.IndexAny(words[1], `/\`) > 0
		return !isPathWithSpace
	}
	name, args := program(argv)
	return name == "sleep" && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "$") })
}

// execSleep returns how long the command of an exec hook sleeps.
func execSleep(argv []string, env []corev1.EnvVar) time.Duration {
	script, isShell := shellScript(argv)
	if !isShell {
		return commandSleep(argv)
	}
	stmts := parse(script)
	return variablesOf(env, stmts).subshellSleep(stmts...)
}

// parse returns the statements of a script. It returns none if the script is not
// valid, or is past one of the limits.
func parse(script string) []*syntax.Stmt {
	if len(script) > MaxScript || openingBrackets(script) > MaxBrackets {
		return nil
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil
	}
	return file.Stmts
}

func openingBrackets(script string) int {
	return strings.Count(script, "(") + strings.Count(script, "[") + strings.Count(script, "{")
}

// program returns the name and the arguments of the program that argv runs.
func program(argv []string) (name string, args []string) {
	for i, word := range argv {
		if name := path.Base(word); !slices.Contains(launchers, name) {
			return name, argv[i+1:]
		}
	}
	return "", nil
}

// shellScript returns the script of a command such as "sh -c SCRIPT" or
// "bash -euo pipefail -c SCRIPT".
func shellScript(argv []string) (script string, ok bool) {
	name, args := program(argv)
	if !slices.Contains(shells, name) {
		return "", false
	}
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-"):
			ok = ok || strings.Contains(arg, "c")
			i += strings.Count(arg, "o") // The next argument is the value of -o.
		default:
			return arg, ok
		}
	}
	return "", false
}

// commandSleep returns the sum of a sleep command's arguments, and 0 for any
// other command.
func commandSleep(argv []string) time.Duration {
	name, args := program(argv)
	if name != "sleep" {
		return 0
	}
	var sum time.Duration
	for _, arg := range args {
		d, ok := podspec.SleepArgument(arg)
		if !ok {
			return 0
		}
		sum = min(sum+d, podspec.Forever)
	}
	return sum
}

// shell follows a script in which every command succeeds and only sleep takes time.
type shell struct {
	variables
	now     time.Duration
	jobsEnd time.Duration // when the last background job ends
	exited  bool
}

func (v variables) subshellSleep(stmts ...*syntax.Stmt) time.Duration {
	sh := shell{variables: v}
	sh.run(stmts...)
	return sh.now
}

func (sh *shell) sleep(d time.Duration) { sh.now = min(sh.now+d, podspec.Forever) }

func (sh *shell) run(stmts ...*syntax.Stmt) {
	for _, stmt := range stmts {
		switch {
		case sh.exited:
			return
		case stmt.Background:
			sh.jobsEnd = max(sh.jobsEnd, sh.now+sh.subshellSleep(&syntax.Stmt{Cmd: stmt.Cmd}))
		default:
			sh.runCommand(stmt.Cmd)
		}
	}
}

func (sh *shell) runCommand(cmd syntax.Command) {
	switch cmd := cmd.(type) {
	case *syntax.CallExpr:
		sh.call(cmd.Args)
	case *syntax.Block:
		sh.run(cmd.Stmts...)
	case *syntax.Subshell:
		sh.sleep(sh.subshellSleep(cmd.Stmts...))
	case *syntax.BinaryCmd:
		switch cmd.Op {
		case syntax.AndStmt:
			sh.run(cmd.X, cmd.Y)
		case syntax.OrStmt:
			sh.run(cmd.X)
		case syntax.Pipe, syntax.PipeAll:
			sh.sleep(max(sh.subshellSleep(cmd.X), sh.subshellSleep(cmd.Y)))
		}
	}
}

func (sh *shell) call(words []*syntax.Word) {
	if len(words) == 0 {
		return
	}
	argv := make([]string, len(words))
	for i, word := range words {
		argv[i] = sh.literal(word.Parts)
	}
	sh.sleep(commandSleep(argv))
	switch argv[0] {
	case "wait":
		sh.now = min(max(sh.now, sh.jobsEnd), podspec.Forever)
	case "exit":
		sh.exited = true
	case "exec":
		sh.exited = len(argv) > 1 // With no command, exec only redirects.
	}
}
