package audit

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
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
	a.read(source{name: "f"}, strings.NewReader(text))
	return a
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	plain := string(expect.Must(os.ReadFile("testdata/shop.yaml")))
	const want = `SOURCE  NAMESPACE  WORKLOAD        WARNING
f:11    shop       Deployment/web  container "app": a preStop sleep of 30s leaves under 2s of the 30s grace period; shorten it or raise terminationGracePeriodSeconds
f:34    -          StatefulSet/db  container "db": --grace-period is 1m0s, but the pod is killed after 10s; lower it or raise terminationGracePeriodSeconds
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
		spec     = `{"template": {"spec": {"containers": [{"command": ["/manager", "--grace-period=60"]}]}}}`
		bad      = "kind: Deployment\nmetadata: {name: web}\nspec: " + spec + "\n"
		kindless = `{"metadata": {"name": "web"}, "spec": ` + spec + `}`
	)
	asJSON := `{"kind": "Deployment",` + "\n\t" + kindless[1:] + "\n"
	for name, tc := range map[string]struct{ text, want string }{
		"nothing":                             {"", ""},
		"only comments":                       {"# a\n---\n  # b\n", ""},
		"other YAML":                          {"replicas: 3\n---\n- a\n- 1\n---\nnull\n", ""},
		"another project's kind":              {"apiVersion: apps.example.com/v1\n" + bad, ""},
		"a directive, and an end":             {"%YAML 1.1\n---\n" + bad + "...\n" + bad, "3:web 7:web"},
		"a kind in lower case":                {strings.Replace(bad, "Deployment", "deployment", 1), "1:web"},
		"a misspelled kind":                   {"apiVersion: apps/v1\nkind: Deploymnet\n---\napiVersion: apps/v1\nkind: ControllerRevision", `f:1: apps/v1 has no kind "Deploymnet"`},
		"joined files":                        {bad + "\ufeff---\n" + bad, "1:web 5:web"},
		"JSON":                                {asJSON, "1:web"},
		"JSON values in a row":                {asJSON + asJSON, "1:web 3:web"},
		"JSON after a marker":                 {"--- " + asJSON + "# the end\n", "1:web"},
		"an array":                            {"[" + asJSON + "]", "1:web"},
		"JSON's own escapes":                  {strings.Replace(asJSON, "web", `\ud83d\ude00\/`, 1), "1:😀/"},
		"a list from the API":                 {`{"kind": "DaemonSetList", "items": [` + kindless + `]}`, "1:web"},
		"a list in a list":                    {`{"kind": "List", "items": [null, {"kind": "List", "items": [` + asJSON + `]}]}`, "1:web"},
		"a mistake in the middle":             {bad + "---\n# c\na: 1\nb: c: d\n---\n" + bad, "1:web 9:web f:7: mapping values are not allowed in this context"},
		"a forgotten marker":                  {bad + "kind: Service\n", `f:4: this is the document's second "kind"; put a line "---" between two objects`},
		"an indented first line":              {" apiVersion: apps/v1\n" + bad, "f:1: did not find expected <document start>"},
		"a broken value in a row":             {asJSON + "{", "f:2: did not find expected <document start>"},
		"plain text":                          {"\nError from server\n---\n" + bad, "4:web f:2: this is plain text, not a manifest"},
		"a password that looks like an alias": {"apiVersion: v1\nkind: Secret\nstringData:\n  password: *hunter2\n", `f:4: a value begins with "*", but names no anchor; put it in quotes`},
		"a value that contains itself":        {bad + "x: &a [*a]", "f:1: " + tooManyAliases},
		"a misspelled Pod":                    {workload("v1", "Pod", "") + "---\napiVersion: v1\nkind: Pods\nspec: {containers: []}", `1: f:6: v1 has no kind "Pods"`},
		"a tab":                               {bad + "status:\n\tready: 1", "f:5: this line is indented with a tab; use spaces"},
		"a no-break space":                    {"apiVersion:\u00a0apps/v1\n" + bad, "f:1: this line has a no-break space; use a plain one"},
		"a fence":                             {"```yaml\n" + bad + "```", "f:1: this line is a Markdown fence; remove it"},
		"a comment in JSON":                   {"{\n// ours\n" + asJSON[1:], `f:2: a manifest cannot have this kind of comment; remove it`},
		"no kind":                             {strings.Replace(bad, "kind", "Kind", 1), `f:1: this object has no "kind"`},
		"a misspelled template":               {strings.Replace(bad, "template", "templat", 1), `f:1: Deployment "web": spec.template.spec.containers is missing; check the spelling and the indentation`},
		"an OpenShift template":               {"apiVersion: template.openshift.io/v1\nkind: Template\nobjects: []", `f:1: this is an OpenShift template; render it with "oc process", and check the result`},
		"a Rollout with no template":          {"apiVersion: argoproj.io/v1alpha1\nkind: Rollout\nspec: {workloadRef: {name: web}}", ""},
	} {
		expect.Equal(t, name, read(tc.text).brief(), tc.want)
	}
}

const sleepyPod = `{spec: {containers: [{name: app, lifecycle: {preStop: {sleep: {seconds: 45}}}}]}}`

func workload(apiVersion, kind, metadata string) string {
	body := "spec: {template: " + sleepyPod + "}"
	switch kind {
	case "Pod":
		body = sleepyPod[1 : len(sleepyPod)-1]
	case "CronJob":
		body = "spec: {jobTemplate: {" + body + "}}"
	}
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {%s}\n%s\n", apiVersion, kind, metadata, body)
}

func TestEveryKindThatRunsPodsIsChecked(t *testing.T) {
	for apiVersion, names := range map[string]string{
		"v1": "Pod ReplicationController DeploymentConfig", "apps/v1": "Deployment StatefulSet DaemonSet ReplicaSet", "batch/v1": "Job CronJob",
		"argoproj.io/v1alpha1": "Rollout", "apps.openshift.io/v1": "DeploymentConfig",
	} {
		for kind := range strings.FieldsSeq(names) {
			expect.Equal(t, kind, read(workload(apiVersion, kind, "name: web")).brief(), "1:web")
		}
	}
}

func TestAMistakeNamesItsLineAndField(t *testing.T) {
	const head = "# a\nkind: List\nitems:\n- kind: Pod\n  metadata: {name: web}\n  spec:\n    containers:\n    - name: app\n      "
	for field, want := range map[string]string{
		"ports:\n      - containerPort: ${PORT}":    `10: ports[0].containerPort must be a whole number with no quotes, not "${PORT}"`,
		"env: [{name: PIN, value: 1234}]":           "9: env[0].value must be text; put it in quotes",
		"resources: {limits: {memory: 1 GB}}":       `9: resources.limits.memory must be an amount such as 500m or 128Mi, not "1 GB"`,
		"livenessProbe: {tcpSocket: {port: 1.5}}":   `9: livenessProbe.tcpSocket.port must be a whole number or a name, not "1.5"`,
		"resources: {limits: {cpu: '1e-99999999'}}": `9: resources.limits.cpu must be an amount such as 500m or 128Mi, not "1e-99999999"`,
		"tty: maybe":               `9: tty must be true or false, not "maybe"`,
		"args: --password=hunter2": "9: args must be a list",
		"lifecycle: [preStop]":     `9: lifecycle must hold lines of the form "key: value"`,
		"lifecycle: {prestop: {}}": `9: lifecycle.prestop must be spelled "preStop"`,
	} {
		expect.Equal(t, field, read(head+field).brief(), "f:"+strings.Replace(want, " ", ` Pod "web": spec.containers[0].`, 1))
	}
	expect.Equal(t, "what kubectl takes", read(head+"tty: yes\n      image: 2027-01-06\n      newField: 1\n      env:\n").brief(), "")
}

// readFiles writes the files into the working folder, and audits the paths.
func readFiles(t *testing.T, a Audit, files map[string]string, paths ...string) Audit {
	t.Chdir(t.TempDir())
	for name, text := range files {
		expect.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			expect.NoError(t, os.Symlink(target, name))
		} else {
			expect.NoError(t, os.WriteFile(name, []byte(text), 0o600))
		}
	}
	a.ReadPaths(paths, strings.NewReader(""))
	return a
}

func TestFolders(t *testing.T) {
	web := workload("apps/v1", "Deployment", "name: web")
	const kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
	type files = map[string]string
	for name, tc := range map[string]struct {
		files files
		want  string
	}{
		"other files": {files{
			"d/a/web.YML": web, "d/README.md": web, "d/.git/web.yaml": web, "d/gone.md": "-> nowhere",
			"d/tsconfig.json": "{\n// the paths: all\n\"paths\": {\"@containers/*\": []},}",
		}, "1:web"},
		"a linked folder, and a circle": {files{"base/web.yaml": web, "d/base": "-> ../base", "d/self": "-> ."}, "1:web"},
		"a broken link":                 {files{"d/base": "-> ../base"}, "stat d/base: no such file or directory"},
		"no folder":                     {nil, "open d: no such file or directory"},
		"no manifest":                   {files{"d/values.yaml": "replicas: 3", "d/kustomization.yaml": kustomization}, "d: it holds no Kubernetes object"},
		"no workload":                   {files{"d/service.yaml": "apiVersion: v1\nkind: Service"}, ""},
		"a chart": {
			files{"d/web.yaml": web, "d/chart/Chart.yaml": "apiVersion: v2", "d/chart/templates/a.yaml": "{{- if .Values.a }}\n" + web},
			`1:web d/chart: this is a Helm chart; render it with "helm template", and check the result`,
		},
		"patches": {files{
			"d/kustomization.yaml": kustomization + "patches: [{path: ./p/a.yaml}]\npatchesStrategicMerge: [b.yaml, c.yaml]",
			"d/p/a.yaml":           web, "d/b.yaml": "apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 3}",
			"d/c.yaml": "\n" + strings.Replace(web, "containers", "terminationGracePeriodSeconds: 40, containers", 1),
		}, "2:web"},
	} {
		t.Run(name, func(t *testing.T) {
			a := readFiles(t, Audit{}, tc.files, "d")
			expect.Equal(t, "results", a.brief(), tc.want)
			expect.Equal(t, "a note on each patch", len(a.Notes) == 3, name == "patches")
		})
	}
}

func TestAnInputWithNoObjectIsAnError(t *testing.T) {
	for _, text := range []string{"", "# Source: a\n---\n", "Error: no such chart", "null", "apiVersion: v1\nkind: List\nitems: []"} {
		a := readFiles(t, Audit{}, map[string]string{"good": workload("v1", "Pod", "name: web"), "f": text}, "good", "f", "-")
		expect.Equal(t, text, a.brief(), "1:web f: it holds no Kubernetes object stdin: it holds no Kubernetes object")
	}
}

func TestNamespaces(t *testing.T) {
	files := map[string]string{
		"shop": workload("v1", "Pod", "name: web, namespace: shop"), "bank": workload("v1", "Pod", "name: vault, namespace: bank"),
		"any": workload("v1", "Pod", "name: any"),
	}
	for _, tc := range []struct{ namespaces, paths, want string }{
		{"shop", "shop bank any", "1:web 1:any"},
		{"shop bank", "shop any", "1:web 1:any"},
		{"shop bnak", "shop bank", `1:web no object is in namespace "bnak"; check --namespaces or WATCH_NAMESPACES`},
	} {
		a := readFiles(t, Audit{Namespaces: strings.Fields(tc.namespaces)}, files, strings.Fields(tc.paths)...)
		expect.Equal(t, tc.namespaces, a.brief(), tc.want)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessInputIsRefused(t *testing.T) {
	var a Audit
	a.ReadPaths([]string{"-"}, io.MultiReader(strings.NewReader("\ufeff"), endless{}))
	expect.Equal(t, "results", a.brief(), "stdin: it is larger than 64 MiB; split it")
}

const tooManyAliases = "this document's aliases make it over 100 times as large, or add over 4 MiB; use fewer"

func TestMemoryIsInProportionToTheInput(t *testing.T) {
	const pod = "kind: Pod\nspec:\n  containers:\n  - args:"
	for name, tc := range map[string]struct {
		text, want string
		perByte    uint64
	}{
		"one anchor, used often":     {pod + " [&a " + strings.Repeat("x", 60_000) + strings.Repeat(",*a", 20_000) + "]", "f:1: " + tooManyAliases, 100},
		"a list that is no manifest": {strings.Repeat("- a\n", 100_000), "", 20},
		"too long a list":            {pod + " [" + strings.Repeat("a,", maxItems+1) + "]", "f:1: this document has over a million list items and commas; split it", 20},
		"a list in a manifest":       {pod + strings.Repeat("\n    - word", 100_000), "", 100},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		expect.Equal(t, name, read(tc.text).brief(), tc.want)
		runtime.ReadMemStats(&after)
		if perByte := (after.TotalAlloc - before.TotalAlloc) / uint64(len(tc.text)); perByte > tc.perByte {
			t.Errorf("%s: allocated %d bytes for each byte", name, perByte)
		}
	}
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
