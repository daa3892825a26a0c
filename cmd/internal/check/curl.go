//go:build linux || darwin

package check

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads the flags that mean what they mean in curl.

const maxFileBytes = 16 << 20

func parseMethod(text string, hasData bool) (string, error) {
	switch method := strings.ToUpper(strings.TrimSpace(text)); {
	case method == "" && hasData:
		return http.MethodPost, nil
	case method == "":
		return http.MethodGet, nil
	case httpguts.ValidHeaderFieldName(method): // Both are tokens.
		return method, nil
	}
	return "", fmt.Errorf("%q is not a method", text)
}

// readData joins the values with "&". A file loses its line breaks.
func readData(values []string) (string, error) {
	var parts []string
	for _, value := range values {
		if path, isFile := strings.CutPrefix(value, "@"); isFile {
			text, err := readFile(path)
			if err != nil {
				return "", err
			}
			value = strings.NewReplacer("\r", "", "\n", "").Replace(text)
		}
		parts = append(parts, value)
	}
	return strings.Join(parts, "&"), nil
}

// readHeaders quotes no header in an error, because it may hold a secret.
func readHeaders(values []string, hasData bool) (http.Header, error) {
	header := http.Header{}
	for i, value := range values {
		path, isFile := strings.CutPrefix(value, "@")
		if !isFile {
			if !addHeader(header, value) {
				return nil, fmt.Errorf(`header %d is not of the form "Name: value"`, i+1)
			}
			continue
		}
		text, err := readFile(path)
		if err != nil {
			return nil, err
		}
		for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
			if strings.TrimSpace(line) != "" && !addHeader(header, line) {
				return nil, fmt.Errorf(`line %d of %s is not of the form "Name: value"`, i+1, path)
			}
		}
	}
	if _, given := header["Content-Type"]; hasData && !given {
		header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return header, nil
}

// addHeader reports whether line is a header. "Name:" removes one, and "Name;" sends
// it empty.
func addHeader(header http.Header, line string) bool {
	name, value, hasColon := strings.Cut(line, ":")
	name, empty := strings.CutSuffix(strings.TrimSpace(name), ";")
	value = strings.TrimSpace(value)
	switch {
	case hasColon == empty || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
		return false
	case hasColon && value == "":
		header[http.CanonicalHeaderKey(name)] = nil
	default:
		header.Add(name, value)
	}
	return true
}

// readFile reads standard input for "-". A byte order mark says how the file is encoded.
func readFile(path string) (string, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return "", err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return string(text), err
}
