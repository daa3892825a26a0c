package shell

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"mvdan.cc/sh/v3/syntax"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// variables holds the values that are known without running a script.
type variables map[string]string

// variablesOf returns those of a container that could hold a duration, and that
// the script does not assign.
func variablesOf(env []corev1.EnvVar, script []*syntax.Stmt) variables {
	known := variables{}
	for _, v := range env {
		known[v.Name] = strings.TrimSpace(v.Value)
		if len(v.Value) > setting.MaxDurationBytes {
			delete(known, v.Name)
		}
	}
	for _, stmt := range script {
		syntax.Walk(stmt, func(node syntax.Node) bool {
			if assign, ok := node.(*syntax.Assign); ok && assign.Name != nil {
				delete(known, assign.Name.Value)
			}
			return true
		})
	}
	return known
}

// literal returns a word without its quotes. A part that only a running shell
// could expand becomes "$", which is neither a number nor a known command.
func (v variables) literal(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(v.literal(part.Parts))
		case *syntax.ParamExp:
			text.WriteString(v.expand(part))
		default:
			text.WriteString("$")
		}
	}
	return text.String()
}

// expand knows $NAME, ${NAME} and ${NAME:-default}, for a variable that has a value.
func (v variables) expand(p *syntax.ParamExp) string {
	changesValue := p.Excl || p.Length || p.Index != nil || p.Slice != nil || p.Repl != nil ||
		p.Exp != nil && p.Exp.Op != syntax.DefaultUnset && p.Exp.Op != syntax.DefaultUnsetOrNull
	if changesValue || p.Param == nil || v[p.Param.Value] == "" {
		return "$"
	}
	return v[p.Param.Value]
}
