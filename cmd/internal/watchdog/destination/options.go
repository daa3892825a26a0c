package destination

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/setting"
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

// Each of the following returns nil for what is not configured.

func (o *Options) telegram() (flush.Sink[string], error) {
	chat := clean(o.telegramChat)
	if err := o.telegramToken.read(); err != nil || o.telegramToken.value == "" && chat == "" {
		return nil, err
	}
	return renewing(func() (flush.Sink[string], error) {
		sink, err := telegram.New(telegram.Options{
			Token: o.telegramToken.value, ChatID: chat, TopicID: o.telegramTopic,
			BaseURL: cmp.Or(clean(o.telegramBaseURL), setting.Env("TELEGRAM_BASE_URL")),
		})
		if err != nil {
			return nil, fmt.Errorf("the --telegram-* flags, or TELEGRAM_BOT_TOKEN, TELEGRAM_CHAT_ID and TELEGRAM_BASE_URL: %w", err)
		}
		return sink, nil
	}, &o.telegramToken)
}

func (o *Options) slack() (flush.Sink[string], error) {
	if err := o.slackURL.read(); o.slackURL.value == "" {
		return nil, err
	}
	return renewing(func() (flush.Sink[string], error) {
		sink, err := slack.New(slack.Options{WebhookURL: o.slackURL.value})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o.slackURL.name(), err)
		}
		return sink, nil
	}, &o.slackURL)
}

func (o *Options) http() (flush.Sink[httpMessage], error) {
	url, authorization := &o.httpURL, &o.httpAuthorization
	if err := errors.Join(url.read(), authorization.read()); err != nil || url.value == "" && authorization.value == "" {
		return nil, err
	}
	return renewing(func() (flush.Sink[httpMessage], error) {
		opts := httpsink.Options{URL: url.value, Source: reporter, Type: "io.github.lastcall-k8s.watchdog.report.v1"}
		if authorization.value != "" {
			opts.Header = http.Header{"Authorization": {authorization.value}}
		}
		sink, err := httpsink.New[incident.Incident](opts)
		if err != nil {
			return nil, fmt.Errorf("%s, %s: %w", url.name(), authorization.name(), err)
		}
		return postIncidents(sink), nil
	}, url, authorization)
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
