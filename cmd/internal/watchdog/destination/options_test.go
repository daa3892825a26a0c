package destination

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestSettings(t *testing.T) {
	const token = "123456:hunter2"
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	type env = map[string]string
	for name, tc := range map[string]struct {
		args       []string
		env        env
		configured int
		err        string
	}{
		"nothing":         {},
		"blank variables": {env: env{"TELEGRAM_BOT_TOKEN": "\n", "SLACK_WEBHOOK_URL": " "}},
		"variables":       {env: env{"TELEGRAM_BOT_TOKEN": token + "\n", "TELEGRAM_CHAT_ID": "-5\n", "HTTP_SINK_URL": "http://127.0.0.1:1/\n"}, configured: 2},
		"a file wins":     {args: []string{"--slack-webhook-url-file", file("http://127.0.0.1:1/hunter2\r\n")}, env: env{"SLACK_WEBHOOK_URL": "bad"}, configured: 1},
		"a byte order mark": {
			args: []string{"--http-url-file", file("\ufeffhttp://127.0.0.1:1/\r\n")},
			env:  env{"TELEGRAM_BOT_TOKEN": "\ufeff" + token, "TELEGRAM_CHAT_ID": "5"}, configured: 2,
		},
		"a padded path":    {args: []string{"--http-url-file", " " + file("http://127.0.0.1:1/") + "\n"}, configured: 1},
		"blank flags":      {args: []string{"--http-url-file= ", "--telegram-chat-id= ", "--store-namespace= ", "--store-dir=\n"}},
		"a folder":         {args: []string{"--store-dir", t.TempDir()}, configured: 1},
		"Secrets":          {args: []string{"--store-namespace", "system"}, configured: 1},
		"two stores":       {args: []string{"--store-namespace", "system", "--store-dir", "."}, err: "choose one"},
		"a bad namespace":  {args: []string{"--store-namespace", "a/b"}, err: "--store-namespace"},
		"a bad folder":     {args: []string{"--store-dir", file("text")}, err: "--store-dir"},
		"no chat":          {env: env{"TELEGRAM_BOT_TOKEN": token}, err: "TELEGRAM_CHAT_ID"},
		"no token":         {args: []string{"--telegram-chat-id", "5"}, err: "TELEGRAM_BOT_TOKEN"},
		"no URL":           {env: env{"HTTP_SINK_AUTHORIZATION": "Bearer hunter2"}, err: "HTTP_SINK_URL"},
		"a bad URL":        {env: env{"SLACK_WEBHOOK_URL": "hooks/hunter2"}, err: "SLACK_WEBHOOK_URL"},
		"a secret as path": {args: []string{"--telegram-token-file", token}, err: "--telegram-token-file must name a file"},
		"an empty file":    {args: []string{"--http-url-file", file("\n")}, err: "is empty"},
		"a huge file":      {args: []string{"--http-url-file", file(strings.Repeat("x", maxSecret+1))}, err: "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, v := range []string{"TELEGRAM_BOT_TOKEN", "TELEGRAM_CHAT_ID", "TELEGRAM_BASE_URL", "SLACK_WEBHOOK_URL", "HTTP_SINK_URL", "HTTP_SINK_AUTHORIZATION"} {
				t.Setenv(v, tc.env[v])
			}
			var opts Options
			fs := flag.NewFlagSet("", flag.ContinueOnError)
			opts.BindFlags(fs)
			if err := fs.Parse(tc.args); err != nil {
				t.Fatal(err)
			}
			var configured int
			var err error
			count := func(built any, buildErr error) {
				if err = errors.Join(err, buildErr); built != nil {
					configured++
				}
			}
			count(opts.telegram())
			count(opts.slack())
			count(opts.http())
			count(opts.store(&rest.Config{Host: "http://127.0.0.1:1"}))
			if configured != tc.configured || (err == nil) != (tc.err == "") {
				t.Fatalf("configured %d, want %d; error %v, want %q", configured, tc.configured, err, tc.err)
			}
			if err != nil && (!strings.Contains(err.Error(), tc.err) || strings.Contains(err.Error(), "hunter2")) {
				t.Errorf("got %q, want %q and no secret", err, tc.err)
			}
		})
	}
}
