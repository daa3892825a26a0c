package audit

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// brief lists the findings as LINE:NAME, and then the errors.
func (a Audit) brief() string {
	var parts []string
	for _, f := range a.Findings {
		parts = append(parts, fmt.Sprint(f.Line, ":", f.Name))
	}
	return strings.Join(append(parts, a.Errors...), " ")
}

func read(text string) (a Audit) {
	a.Read("f", strings.NewReader(text))
	return a
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	plain := string(expect.Must(os.ReadFile("testdata/shop.yaml")))
	const want = `SOURCE  NAMESPACE  WORKLOAD        WARNING
f:11    shop       Deployment/web  container "app": a preStop sleep of 30s leaves under 2s of the 30s grace period; shorten it or raise terminationGracePeriodSeconds
f:31    -          StatefulSet/db  container "db": --grace-period is 1m0s, but the pod is killed after 10s; lower it or raise terminationGracePeriodSeconds
`
	for name, text := range map[string]string{
		"plain":              plain,
		"Windows line ends":  strings.ReplaceAll(plain, "\n", "\r\n"),
		"old Mac line ends":  strings.ReplaceAll(plain, "\n", "\r"),
		"a byte order mark":  "\ufeff" + plain,
		"no last line end":   strings.TrimSpace(plain),
		"Latin-1":            strings.ReplaceAll(plain, "é", "\xe9"),
		"PowerShell's UTF16": expect.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)),
	} {
		var table bytes.Buffer
		a := read(text)
		expect.NoError(t, a.WriteTable(&table))
		expect.Equal(t, name, fmt.Sprint(a.Checked, a.Errors, table.String()), fmt.Sprint(3, []string{}, want))
	}
}

func TestDocuments(t *testing.T) {
	const (
		spec     = `{"template": {"spec": {"containers": [{"args": ["--grace-period=60"]}]}}}`
		bad      = "kind: Deployment\nmetadata: {name: web}\nspec: " + spec + "\n"
		kindless = `{"metadata": {"name": "web"}, "spec": ` + spec + `}`
	)
	asJSON := `{"kind": "Deployment",` + "\n\t" + kindless[1:] + "\n"
	for name, tc := range map[string]struct{ text, want string }{
		"nothing":                 {"", ""},
		"only comments":           {"# a\n---\n  # b\n", ""},
		"other YAML":              {"replicas: 3\n---\n- a\n- 1\n---\nnull\n", ""},
		"another project's kind":  {"apiVersion: apps.example.com/v1\n" + bad, ""},
		"a directive, and an end": {"%YAML 1.1\n---\n" + bad + "...\n" + bad, "3:web 7:web"},
		"a kind in lower case":    {strings.Replace(bad, "Deployment", "deployment", 1), "1:web"},
		"a misspelled kind":       {"apiVersion: apps/v1\nkind: Deploymnet\n---\napiVersion: apps/v1\nkind: ReplicaSet", `f:1: apps/v1 has no kind "Deploymnet"`},
		"joined files":            {bad + "\ufeff---\n" + bad, "1:web 5:web"},
		"JSON":                    {asJSON, "1:web"},
		"JSON values in a row":    {asJSON + asJSON, "1:web 1:web"},
		"JSON after a marker":     {"--- " + asJSON + "# the end\n", "1:web"},
		"an array":                {"[" + asJSON + "]", "1:web"},
		"a list from the API":     {`{"kind": "DaemonSetList", "items": [` + kindless + `]}`, "1:web"},
		"a list in a list":        {`{"kind": "List", "items": [null, {"kind": "List", "items": [` + asJSON + `]}]}`, "1:web"},
		"a mistake in the middle": {bad + "---\n# c\na: 1\nb: c: d\n---\n" + bad, "1:web 9:web f:7: mapping values are not allowed in this context"},
		"a forgotten marker":      {bad + "kind: Service\n", `f:4: this is the document's second "kind"; put a line "---" between two objects`},
		"an indented first line":  {" apiVersion: apps/v1\n" + bad, "f:1: did not find expected <document start>"},
		"a broken value in a row": {asJSON + "{", "f:2: did not find expected <document start>"},
		"plain text":              {"\nError from server\n", "f:2: this is plain text, not a manifest"},
		"a field of the wrong type": {
			"\nkind: Deployment\nmetadata: {name: web}\nspec: {template: {spec: {terminationGracePeriodSeconds: 30s}}}",
			`f:2: Deployment "web": json: cannot unmarshal string into Go struct field PodSpec.spec.template.spec.terminationGracePeriodSeconds of type int64`,
		},
	} {
		expect.Equal(t, name, read(tc.text).brief(), tc.want)
	}
}

func TestFoldersAndNamespaces(t *testing.T) {
	dir, shop := t.TempDir(), expect.Must(os.ReadFile("testdata/shop.yaml"))
	for _, name := range []string{"a/b/shop.YML", "README.md", ".git/shop.yaml"} {
		expect.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		expect.NoError(t, os.WriteFile(filepath.Join(dir, name), shop, 0o600))
	}
	a := Audit{Namespaces: []string{"bank"}}
	a.ReadPath("missing.yaml")
	a.ReadPath(dir)
	expect.Equal(t, "results", a.brief(), "31:db open missing.yaml: no such file or directory")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessInputIsRefused(t *testing.T) {
	var a Audit
	a.Read("f", io.MultiReader(strings.NewReader("\ufeff"), endless{}))
	expect.Equal(t, "results", a.brief(), "f: it is larger than 64 MiB; split it")
}

func TestOutput(t *testing.T) {
	var out bytes.Buffer
	expect.NoError(t, Audit{}.WriteTable(&out))
	expect.NoError(t, Audit{}.WriteJSON(&out))
	expect.Equal(t, "with no findings", strings.Join(strings.Fields(out.String()), ""), `{"checked":0,"findings":[],"errors":[]}`)

	out.Reset()
	expect.NoError(t, Audit{Findings: []Finding{{Kind: "DaemonSet", Namespace: "shop", Name: "a\n\x1b[2J", Warnings: []string{"w"}}}}.WriteTable(&out))
	expect.Equal(t, "a cluster's table", out.String(), "NAMESPACE  WORKLOAD          WARNING\nshop       DaemonSet/a??[2J  w\n")
}
