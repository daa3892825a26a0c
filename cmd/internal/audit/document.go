package audit

import (
	"encoding/json"
	"errors"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// document is one YAML document, without the comments before it.
type document struct {
	line int // where it begins in its file
	text string
}

// mistake is something wrong in a document, whose first line is 1. Its text never
// quotes a value that could be a secret.
type mistake struct {
	line int
	text string
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// hasMarker reports whether a line begins or ends a document. Content may follow
// the marker on the same line.
func hasMarker(line string) bool {
	return (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) && (len(line) == 3 || strings.ContainsAny(line[3:4], " \t\n"))
}

// documents cuts a file before parsing, so that a document with a mistake does not
// hide those after it.
func documents(file string) iter.Seq[document] {
	return func(yield func(document) bool) {
		var text strings.Builder
		var number, first int
		for line := range strings.Lines(lineEnds.Replace(file)) {
			number++
			line = strings.TrimPrefix(line, "\ufeff") // Files that are joined keep their byte order marks.
			if hasMarker(line) {
				if text.Len() > 0 && !yield(document{first, text.String()}) {
					return
				}
				text.Reset()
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
		if text.Len() > 0 {
			yield(document{first, text.String()})
		}
	}
}

// maxItems bounds the memory, since even the shortest item takes about 200 bytes.
const maxItems = 1_000_000

// parse returns a document's value. Several JSON values in a row become one list.
func parse(text string) (*yaml.Node, *mistake) {
	if strings.Count(text, ",")+strings.Count(text, "- ") > maxItems {
		return nil, &mistake{1, "this document has over a million list items and commas; split it"}
	}
	if isJSON(text) {
		return parseJSON(text), nil
	}
	var root yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&root)
	// The first value ends early if the first line is indented more than the next.
	for err == nil {
		err = decoder.Decode(new(yaml.Node))
	}
	if !errors.Is(err, io.EOF) {
		return nil, syntaxMistake(text, err)
	}
	if len(root.Content) == 0 {
		return &root, nil
	}
	value := root.Content[0]
	if isText(value) {
		return nil, &mistake{1, "this is plain text, not a manifest"}
	}
	if limit := 2*len(text) + min(maxAliasGrowth*len(text), maxAliasBytes); expandedSize(value, limit, map[*yaml.Node]int{}) > limit {
		return nil, &mistake{1, "this document's aliases make it over 100 times as large, or add over 4 MiB; use fewer"}
	}
	return value, nil
}

var (
	// yamlError matches any text, and finds a line number if there is one.
	yamlError     = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

func syntaxMistake(text string, err error) *mistake {
	// This is the parser's one error that quotes the input, which may be a password.
	if match := unknownAnchor.FindStringSubmatch(err.Error()); match != nil {
		before, _, _ := strings.Cut(text, "*"+match[1])
		return &mistake{1 + strings.Count(before, "\n"), `a value begins with "*", but names no anchor; put it in quotes`}
	}
	match := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	for _, slip := range slips {
		if at := slip.pattern.FindStringIndex(text); at != nil {
			// The parser often notices a mistake one line late.
			if found := 1 + strings.Count(text[:at[0]], "\n"); max(found-line, line-found) <= 1 {
				return &mistake{found, slip.cause}
			}
		}
	}
	return &mistake{max(line, 1), match[2]}
}

// slips are common causes of a syntax error that the parser's words do not name.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`(?m)^ *\t+[\w-]`), "this line is indented with a tab; use spaces"},
	{regexp.MustCompile("\u00a0"), "this line has a no-break space; use a plain one"},
	{regexp.MustCompile("(?m)^```"), "this line is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)(^|[ \t])/[/*]`), "a manifest cannot have this kind of comment; remove it"},
}

// These bound what aliases may add to a document, and so the work that it causes.
const (
	maxAliasGrowth = 100
	maxAliasBytes  = 4 << 20
)

// expandedSize returns roughly how many bytes a value has with its aliases written
// out, or limit+1 if that is more. anchors holds the sizes that are known.
func expandedSize(n *yaml.Node, limit int, anchors map[*yaml.Node]int) int {
	if n.Kind == yaml.AliasNode {
		if size, known := anchors[n.Alias]; known {
			return size
		}
		return limit + 1 // The value contains itself.
	}
	size := 1 + len(n.Value)
	for _, child := range n.Content {
		size = min(size+expandedSize(child, limit, anchors), limit+1)
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size
}

func isJSON(text string) bool {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// parseJSON takes valid JSON. The YAML parser would refuse some of its escapes.
func parseJSON(text string) *yaml.Node {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{Kind: yaml.SequenceNode}}
	for line, offset := 1, int64(0); ; offset = decoder.InputOffset() {
		token, err := decoder.Token()
		if err != nil {
			return open[0]
		}
		line += strings.Count(text[offset:decoder.InputOffset()], "\n")
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		n, parent := &yaml.Node{Kind: yaml.ScalarNode, Line: line}, open[len(open)-1]
		parent.Content = append(parent.Content, n)
		switch token := token.(type) {
		case json.Delim:
			n.Kind, open = yaml.SequenceNode, append(open, n)
			if token == '{' {
				n.Kind = yaml.MappingNode
			}
		case string:
			n.Value, n.Style = token, yaml.DoubleQuotedStyle
		case json.Number:
			n.Value = token.String()
		case bool:
			n.Value = strconv.FormatBool(token)
		}
	}
}
