package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	goyaml "go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// document is one YAML document, without the comments before it.
type document struct {
	line int // where it begins in its file
	text string
}

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// marker begins or ends a document. Content may follow it on the same line.
	marker = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
)

// split cuts a file into documents before parsing, so that one with a mistake
// does not hide those after it.
func split(file string) (docs []document) {
	var text strings.Builder
	var number, first int
	end := func() {
		if text.Len() > 0 {
			docs = append(docs, document{first, text.String()})
			text.Reset()
		}
	}
	for line := range strings.Lines(lineEnds.Replace(file)) {
		number++
		line = strings.TrimPrefix(line, "\ufeff") // Files that are joined keep their byte order marks.
		if marker.MatchString(line) {
			end()
			line = strings.TrimLeft(line[len("---"):], " \t")
		}
		if text.Len() == 0 {
			if content := strings.TrimSpace(line); content == "" || content[0] == '#' || strings.HasPrefix(line, "%YAML") {
				continue
			}
			first = number
		}
		text.WriteString(line)
	}
	end()
	return docs
}

func (a *Audit) readDocument(file string, doc document) {
	at := Finding{File: file, Line: doc.line}
	if values, ok := parseJSON(doc.text); ok {
		a.readValue(at, values)
		return
	}
	value, err := parseYAML(doc.text)
	if err == nil {
		a.readValue(at, value)
		return
	}
	// The parser counts lines from the start of the document.
	match := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	a.fail("%s:%d: %s", file, doc.line+max(line-1, 0), match[2])
}

// yamlError matches any text, and finds a line number if there is one.
var yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// parseJSON reads one JSON value, or several that follow each other.
func parseJSON(text string) (values []any, ok bool) {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, value)
	}
}

// parseYAML reads YAML as kubectl does. But it refuses two mistakes after which
// that would silently leave out a whole object.
func parseYAML(text string) (value any, err error) {
	var number, kindLines int
	for line := range strings.Lines(text) {
		if number++; strings.HasPrefix(line, "kind:") {
			if kindLines++; kindLines > 1 {
				return nil, fmt.Errorf(`line %d: this is the document's second "kind"; put a line "---" between two objects`, number)
			}
		}
	}
	// The first value ends early if the first line is indented more than the next.
	for decoder := goyaml.NewDecoder(strings.NewReader(text)); err == nil; {
		err = decoder.Decode(new(any))
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	err = yaml.Unmarshal([]byte(text), &value)
	if _, isText := value.(string); isText {
		return nil, errors.New("this is plain text, not a manifest")
	}
	return value, err
}

// readValue checks the workloads in a value. at has their place, and the kind of
// an item that does not name its own.
func (a *Audit) readValue(at Finding, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			a.readValue(at, item)
		}
	case map[string]any:
		a.readObject(at, value)
	}
}

func (a *Audit) readObject(at Finding, object map[string]any) {
	if kind, ok := object["kind"].(string); ok {
		at.Kind = strings.TrimSpace(kind)
	}
	apiVersion, _ := object["apiVersion"].(string)
	known := slices.IndexFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, at.Kind) })
	switch itemKind, isList := strings.CutSuffix(at.Kind, "List"); {
	case strings.Contains(apiVersion, "."): // Other projects have kinds of the same names, in groups with a dot.
	case isList:
		at.Kind = itemKind
		a.readValue(at, object["items"])
	case known >= 0:
		at.Kind = kinds[known]
		if err := a.readWorkload(at, object); err != nil {
			a.fail("%s:%d: %v", at.File, at.Line, err)
		}
	case apiVersion == "apps/v1" && at.Kind != "ReplicaSet" && at.Kind != "ControllerRevision":
		a.fail("%s:%d: apps/v1 has no kind %q", at.File, at.Line, at.Kind)
	}
}

func (a *Audit) readWorkload(at Finding, object map[string]any) error {
	var workload struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	data, err := json.Marshal(object)
	if err == nil {
		err = kjson.Unmarshal(data, &workload)
	}
	if err != nil {
		return fmt.Errorf("%s %q: %w", at.Kind, workload.Metadata.Name, err)
	}
	at.Namespace, at.Name = workload.Metadata.Namespace, workload.Metadata.Name
	a.check(at, &workload.Spec.Template)
	return nil
}
