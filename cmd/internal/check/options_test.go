//go:build linux || darwin

package check

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// The tests that run the whole command are in cmd/lastcall.

func parse(args ...string) (options, error) {
	var f flags
	if err := f.parse(append(args, "--", "true")); err != nil {
		return options{}, err
	}
	return f.options()
}

// sent returns the headers and the body of the request that args describe.
func sent(t *testing.T, args ...string) string {
	t.Helper()
	opts, err := parse(append(args, "--url", "127.0.0.1:1")...)
	expect.NoError(t, err)
	req := expect.Must(opts.targets[0].request(t.Context(), "ID"))
	req.Header.Del("User-Agent")
	req.Header.Del("Accept")
	return fmt.Sprintf("%s %q %s", req.Method, req.Header, expect.Must(io.ReadAll(req.Body)))
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return "@" + path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(text string) string {
		return expect.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	}
	for name, save := range map[string]func(string) string{
		"clean":             func(text string) string { return text },
		"no last line feed": func(text string) string { return strings.TrimSuffix(text, "\n") },
		"blank lines":       func(text string) string { return "\n" + text + "\n\n" },
		"CRLF":              func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":                func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"a byte order mark": func(text string) string { return "\ufeff" + text },
		"UTF-16":            utf16,
	} {
		got := sent(t, "--header", fileWith(t, save("Content-Type: application/json\nx-shop:  Köln \n")), "--data", fileWith(t, save("{\n\"ü\":\"{id}\"}\n")))
		expect.Equal(t, name, got, `POST map["Content-Type":["application/json"] "X-Shop":["Köln"]] {"ü":"ID"}`)
	}
	_, err := parse("--url", "127.0.0.1:1", "--header", fileWith(t, "A: b\r\n\r\nBearer token\r\n"))
	expect.Error(t, err, "line 3 of")
}

func TestFlagsMeanWhatTheyDoInCurl(t *testing.T) {
	expect.Equal(t, "no flag", sent(t), "GET map[] ")
	expect.Equal(t, "two values", sent(t, "--data", "a=1", "--data", "b=2"), `POST map["Content-Type":["application/x-www-form-urlencoded"]] a=1&b=2`)
	expect.Equal(t, "removed and empty", sent(t, "--data", "a", "--header", "Content-Type:", "--header", "X-Empty;"), `POST map["Content-Type":[] "X-Empty":[""]] a`)
	expect.Equal(t, "repeated", sent(t, "--method", "delete", "--header", "A: 1", "--header", "a: 2"), `DELETE map["A":["1" "2"]] `)

	to := expect.Must(parse("--url", "HTTP://ann:secret@127.0.0.1/a?key=secret")).targets[0]
	user, password, _ := expect.Must(to.request(t.Context(), "")).BasicAuth()
	expect.Equal(t, "credentials", user+":"+password, "ann:secret")
	expect.Equal(t, "the name", to.name, "http://127.0.0.1/a")
	expect.Equal(t, "the address", to.address, "127.0.0.1:80")
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, signal := range []string{"QUIT", "quit", "SIGQUIT", " SigQuit\r", "3"} {
		expect.Equal(t, signal, expect.Must(parse("--signal", signal)).signal, syscall.SIGQUIT)
	}
	for _, duration := range []string{"90", "90s", "1m30S", " 90 "} {
		expect.Equal(t, duration, expect.Must(parse("--grace-period", duration)).gracePeriod, 90*time.Second)
	}
	for _, address := range []string{"127.0.0.1:9000", "9000", "http://127.0.0.1:9000/hook"} {
		expect.Equal(t, address, expect.Must(parse("--url", "127.0.0.1:1/{id}", "--receiver", address)).receiver, "127.0.0.1:9000")
	}
	expect.Equal(t, "clients", expect.Must(parse("--clients=Proxy")).clients, proxy)
}

func TestEveryBadFlagIsNamedAtOnce(t *testing.T) {
	_, err := parse("--rate", "many", "--lag", "soon", "--signal", "BYE")
	expect.Error(t, err, "--rate", "--lag", "--signal")
}
