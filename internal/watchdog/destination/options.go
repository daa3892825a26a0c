package destination

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

// Options says where reports go. Call BindFlags before use.
type Options struct {
	telegramToken, slackURL, httpURL, httpAuthorization secret
	telegramChat, telegramBaseURL                       string
	telegramTopic                                       int
	storeNamespace, storeDir                            string
}

// BindFlags registers the flags.
func (o *Options) BindFlags(fs *flag.FlagSet) {
	o.telegramToken.bind(fs, "telegram-token-file", "TELEGRAM_BOT_TOKEN", "the Telegram bot's token")
	o.slackURL.bind(fs, "slack-webhook-url-file", "SLACK_WEBHOOK_URL", "the URL of a Slack incoming webhook")
	o.httpURL.bind(fs, "http-url-file", "HTTP_SINK_URL", "the URL to POST CloudEvents to")
	o.httpAuthorization.bind(fs, "http-authorization-file", "HTTP_SINK_AUTHORIZATION", "the Authorization header for that URL")
	fs.StringVar(&o.telegramChat, "telegram-chat-id", setting.Env("TELEGRAM_CHAT_ID"),
		"The Telegram chat's number, or @channel. Default: $TELEGRAM_CHAT_ID.")
	fs.IntVar(&o.telegramTopic, "telegram-topic-id", 0, "The forum topic to post in, if any.")
	fs.StringVar(&o.telegramBaseURL, "telegram-base-url", "",
		"The Bot API server. Default: $TELEGRAM_BASE_URL, else Telegram's own.")
	fs.StringVar(&o.storeNamespace, "store-namespace", "", "Park undelivered reports in Secrets in this namespace, for the next Pod.")
	fs.StringVar(&o.storeDir, "store-dir", "", "Park undelivered reports in this folder, for the next process.")
}

// secret is a setting that must not appear on a command line or in an error.
type secret struct{ flag, variable, file string }

const maxSecret = 16 << 10

func (s *secret) bind(fs *flag.FlagSet, name, variable, what string) {
	s.flag, s.variable = name, variable
	fs.StringVar(&s.file, name, "", fmt.Sprintf("A `file` that holds %s. Default: the value of $%s.", what, variable))
}

func (s *secret) name() string { return "--" + s.flag + " or " + s.variable }

// read returns "" for a secret that is not set.
func (s *secret) read() (string, error) {
	path := clean(s.file)
	if path == "" {
		return clean(os.Getenv(s.variable)), nil
	}
	text, err := readFile(path)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err // the "path" may be the secret itself, given by mistake
	}
	if err != nil {
		return "", fmt.Errorf("--%s must name a file that holds the secret: %w", s.flag, err)
	}
	return text, nil
}

// clean removes what an editor or a shell adds around a setting.
func clean(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecret+1))
	text := clean(string(data))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxSecret:
		return "", fmt.Errorf("the file is larger than %d bytes", maxSecret)
	case text == "":
		return "", errors.New("the file is empty")
	}
	return text, nil
}

// Each of the following returns nil for what is not configured.

func (o *Options) telegram() (flush.Sink[string], error) {
	token, err := o.telegramToken.read()
	chat := clean(o.telegramChat)
	if err != nil || token == "" && chat == "" {
		return nil, err
	}
	sink, err := telegram.New(telegram.Options{
		Token: token, ChatID: chat, TopicID: o.telegramTopic,
		BaseURL: cmp.Or(clean(o.telegramBaseURL), setting.Env("TELEGRAM_BASE_URL")),
	})
	if err != nil {
		return nil, fmt.Errorf("the --telegram-* flags, or TELEGRAM_BOT_TOKEN, TELEGRAM_CHAT_ID and TELEGRAM_BASE_URL: %w", err)
	}
	return sink, nil
}

func (o *Options) slack() (flush.Sink[string], error) {
	url, err := o.slackURL.read()
	if url == "" {
		return nil, err
	}
	sink, err := slack.New(slack.Options{WebhookURL: url})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.slackURL.name(), err)
	}
	return sink, nil
}

func (o *Options) http() (flush.Sink[incident.Incident], error) {
	url, urlErr := o.httpURL.read()
	authorization, err := o.httpAuthorization.read()
	if err = errors.Join(urlErr, err); err != nil || url == "" && authorization == "" {
		return nil, err
	}
	opts := httpsink.Options{URL: url, Source: "lastcall-watchdog", Type: "io.github.lastcall-k8s.watchdog.report.v1"}
	if authorization != "" {
		opts.Header = http.Header{"Authorization": {authorization}}
	}
	sink, err := httpsink.New[incident.Incident](opts)
	if err != nil {
		return nil, fmt.Errorf("%s, %s: %w", o.httpURL.name(), o.httpAuthorization.name(), err)
	}
	return sink, nil
}

func (o *Options) store(cfg *rest.Config) (flush.Store, error) {
	switch namespace, dir := clean(o.storeNamespace), clean(o.storeDir); {
	case namespace != "" && dir != "":
		return nil, errors.New("--store-namespace and --store-dir are both set: choose one")
	case namespace != "":
		store, err := secretstore.New(cfg, secretstore.Options{Namespace: namespace})
		if err != nil {
			return nil, fmt.Errorf("--store-namespace: %w", err)
		}
		return store, nil
	case dir != "":
		store, err := dirstore.New(dir)
		if err != nil {
			return nil, fmt.Errorf("--store-dir: %w", err)
		}
		return store, nil
	}
	return nil, nil
}
