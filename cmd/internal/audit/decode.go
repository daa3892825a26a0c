package audit

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// resolved returns the value that an alias stands for, and nil for null.
func resolved(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n == nil || n.ShortTag() == "!!null" {
		return nil
	}
	return n
}

// isText counts a date as text, as Kubernetes does.
func isText(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && !slices.Contains([]string{"!!null", "!!bool", "!!int", "!!float"}, n.ShortTag())
}

// entry is a key of a mapping, and its value.
type entry struct{ key, value *yaml.Node }

// entries returns those of a mapping, after the ones that it merges with "<<". Of
// two with the same key, the later one counts.
func entries(n *yaml.Node) []entry {
	if n = resolved(n); n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var merged, own []entry
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].ShortTag() != "!!merge" {
			own = append(own, entry{pair[0], pair[1]})
			continue
		}
		merged = append(merged, entries(pair[1])...)
		for _, item := range slices.Backward(items(pair[1])) {
			merged = append(merged, entries(item)...)
		}
	}
	return append(merged, own...)
}

func items(n *yaml.Node) []*yaml.Node {
	if n = resolved(n); n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// lookup follows keys from a mapping. It returns nil if one is missing.
func lookup(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		all := entries(n)
		n = nil
		for _, e := range all {
			if e.key.Value == key {
				n = e.value
			}
		}
	}
	return resolved(n)
}

func textAt(n *yaml.Node, keys ...string) string {
	if n = lookup(n, keys...); n == nil {
		return ""
	}
	return strings.TrimSpace(n.Value)
}

// decode fills a Kubernetes type, whose place in its object is path. Unlike a
// decoder of JSON, it can name the line and the field of a mistake.
func decode(n *yaml.Node, into reflect.Value, path string) *mistake {
	if n = resolved(n); n == nil {
		return nil
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	_, decodesItself := into.Addr().Interface().(json.Unmarshaler)
	switch kind := into.Kind(); {
	case decodesItself || kind != reflect.Slice && kind != reflect.Map && kind != reflect.Struct:
		return decodeSingle(n, into, path)
	case kind == reflect.Slice:
		return decodeList(n, into, path)
	}
	return decodeMapping(n, into, path)
}

func decodeList(n *yaml.Node, into reflect.Value, path string) *mistake {
	if n.Kind != yaml.SequenceNode {
		return &mistake{n.Line, path + " must be a list"}
	}
	for i, item := range n.Content {
		if resolved(item) == nil {
			continue
		}
		value := reflect.New(into.Type().Elem()).Elem()
		if wrong := decode(item, value, fmt.Sprintf("%s[%d]", path, i)); wrong != nil {
			return wrong
		}
		into.Set(reflect.Append(into, value))
	}
	return nil
}

func decodeMapping(n *yaml.Node, into reflect.Value, path string) *mistake {
	if n.Kind != yaml.MappingNode {
		return &mistake{n.Line, path + ` must hold lines of the form "key: value"`}
	}
	if into.Kind() == reflect.Map {
		into.Set(reflect.MakeMap(into.Type()))
	}
	for _, e := range entries(n) {
		key := e.key.Value
		place := strings.TrimPrefix(path+"."+key, ".")
		if into.Kind() == reflect.Map {
			value := reflect.New(into.Type().Elem()).Elem()
			if wrong := decode(e.value, value, place); wrong != nil {
				return wrong
			}
			into.SetMapIndex(reflect.ValueOf(key).Convert(into.Type().Key()), value)
			continue
		}
		switch field, name := fieldOf(into, key); name {
		case "": // A newer Kubernetes may know it.
		case key:
			field.SetZero()
			if wrong := decode(e.value, field, place); wrong != nil {
				return wrong
			}
		default:
			return &mistake{e.key.Line, fmt.Sprintf("%s must be spelled %q", place, name)}
		}
	}
	return nil
}

// fieldOf finds a struct's field by its name in JSON, in any letter case.
func fieldOf(object reflect.Value, key string) (field reflect.Value, name string) {
	for about, field := range object.Fields() {
		name, _, _ := strings.Cut(about.Tag.Get("json"), ",")
		if name == "" && about.Anonymous {
			field, name = fieldOf(field, key)
		}
		if name != "" && strings.EqualFold(name, strings.TrimSpace(key)) {
			return field, name
		}
	}
	return reflect.Value{}, ""
}

func decodeSingle(n *yaml.Node, into reflect.Value, path string) *mistake {
	var wanted string
	switch target := into.Addr().Interface(); {
	case into.Kind() == reflect.String:
		if !isText(n) {
			return &mistake{n.Line, path + " must be text; put it in quotes"}
		}
		into.SetString(n.Value)
		return nil
	case into.Kind() == reflect.Bool:
		if n.Decode(target) == nil { // This also takes yes and no, as kubectl does.
			return nil
		}
		wanted = "true or false"
	case decodeAsJSON(n, target):
		return nil
	case into.CanInt():
		wanted = "a whole number with no quotes"
	case into.Type() == reflect.TypeFor[intstr.IntOrString]():
		wanted = "a whole number or a name"
	case into.Type() == reflect.TypeFor[resource.Quantity]():
		wanted = "an amount such as 500m or 128Mi"
	default:
		return &mistake{n.Line, path + " is not valid"}
	}
	if n.Kind == yaml.ScalarNode {
		wanted += fmt.Sprintf(", not %.40q", n.Value)
	}
	return &mistake{n.Line, path + " must be " + wanted}
}

// hugeNumber matches an amount that Kubernetes' parser would need minutes for.
var hugeNumber = regexp.MustCompile(`^\s*[-+]?(?:[\d.]{100}|[\d.]*[eE][-+]?\d{4})`)

func decodeAsJSON(n *yaml.Node, target any) bool {
	var value any
	if hugeNumber.MatchString(n.Value) || n.Decode(&value) != nil {
		return false
	}
	data, err := json.Marshal(value)
	return err == nil && json.Unmarshal(data, target) == nil
}
