package shell

import (
	"path"
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

// MainCommands returns the commands that may be a container's main program, given
// its command and arguments. That is argv itself, unless it runs a shell script.
// Then it is the commands that the script runs with exec, in the background or
// last. The script's own arguments are taken as those of the last such command.
func MainCommands(argv []string) [][]string {
	// A program such as tini may come before the shell, or the image may name the shell.
	start := max(0, slices.IndexFunc(argv, func(word string) bool { return slices.Contains(shells, path.Base(word)) }))
	shellArgv := argv[start:]
	if len(argv) > 0 && argv[0] == "-c" && start == 0 {
		shellArgv = append([]string{"sh"}, argv...)
	}
	script, isShell := shellScript(shellArgv)
	if !isShell {
		return [][]string{argv}
	}
	arguments := shellArgv[slices.Index(shellArgv, script)+1:]
	stmts := parse(script)
	if len(stmts) == 0 {
		return [][]string{arguments}
	}
	var commands [][]string
	last := lastStatement(stmts[len(stmts)-1])
	syntax.Walk(&syntax.File{Stmts: stmts}, func(node syntax.Node) bool {
		if stmt, ok := node.(*syntax.Stmt); ok {
			words := literals(stmt)
			if len(words) > 0 && words[0] != "wait" && (stmt == last || stmt.Background || words[0] == "exec") {
				commands = append(commands, words)
			}
		}
		return true
	})
	// Only one command gets the arguments, so that the result is no larger than argv.
	if n := len(commands); n > 0 {
		commands[n-1] = append(commands[n-1], arguments...)
		return commands
	}
	return [][]string{arguments}
}

// lastStatement returns b of "a && b", and a of "a || b" and "a | b".
func lastStatement(stmt *syntax.Stmt) *syntax.Stmt {
	for {
		binary, ok := stmt.Cmd.(*syntax.BinaryCmd)
		switch {
		case !ok:
			return stmt
		case binary.Op == syntax.AndStmt:
			stmt = binary.Y
		default:
			stmt = binary.X
		}
	}
}

// literals returns the words of a simple command, and nil for any other statement.
func literals(stmt *syntax.Stmt) (words []string) {
	if call, ok := stmt.Cmd.(*syntax.CallExpr); ok {
		for _, word := range call.Args {
			words = append(words, variables(nil).literal(word.Parts))
		}
	}
	return words
}
