// Package telegram delivers a queue's messages to a Telegram chat as plain text.
//
// The sink keeps to the Bot API's rates, which allow a group only 20 messages a
// minute, so it merges a backlog into digests. It splits text of up to 64 KiB
// into parts, and rejects longer or blank text without a call. Mentions and
// commands are shown as code so that they are not links, and link previews are
// off. The API has no idempotency key: a retry after a timeout can post twice.
package telegram

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
	"github.com/lastcall-k8s/lastcall/internal/setting"
)

const (
	defaultBaseURL = "https://api.telegram.org"
	maxTokenBytes  = 80
	groupPerMinute = 20
	// The API counts code points and its backend may count UTF-16 units, of which
	// a text never has fewer.
	maxUTF16Units = 4096
)

var (
	tokenSyntax = regexp.MustCompile(`^[1-9]\d*:[\w-]+$`)
	nameSyntax  = regexp.MustCompile(`^@\w+$`)
)

// Options are the settings of a [Sink]. Whitespace and quotes around a value are
// ignored.
type Options struct {
	// Token is the bot's token, "<bot id>:<secret>". No error contains it.
	Token string
	// ChatID is a chat's number, or the @name of a channel or supergroup.
	ChatID string
	// BaseURL is the Bot API server. It defaults to Telegram's own.
	BaseURL string
	// TopicID is the forum topic to post in (message_thread_id), if any.
	TopicID int
	// HTTPClient is optional. Its redirect policy is not used.
	HTTPClient *http.Client
}

// Sink is a [flush.Sink] for one chat. Queues that post to the same chat should
// share one Sink, and so its pace.
type Sink struct {
	chat     *chat.Sink
	endpoint *post.Endpoint
	chatID   string // changes when a group becomes a supergroup
	migrated bool
	topicID  int
}

var _ flush.Sink[string] = (*Sink)(nil)

// New checks opts and returns a sink. It makes no call.
func New(opts Options) (*Sink, error) {
	// The prefix belongs to the URL, but is often copied with the token.
	token := strings.TrimPrefix(setting.Unquote(opts.Token), "bot")
	chatID, chatErr := parseChatID(opts.ChatID)
	base, urlErr := post.ParseURL("BaseURL", cmp.Or(setting.Unquote(opts.BaseURL), defaultBaseURL))
	if err := errors.Join(checkToken(token), chatErr, urlErr, checkTopic(opts.TopicID)); err != nil {
		return nil, fmt.Errorf("telegram: %w", err)
	}
	base.Path = cmp.Or(base.Path, "/")
	s := &Sink{
		endpoint: post.New("telegram", base.JoinPath("bot"+token, "sendMessage"), "application/json", nil, opts.HTTPClient),
		chatID:   chatID,
		topicID:  opts.TopicID,
	}
	service := chat.Service{Name: "telegram", Size: chat.Size{Limit: maxUTF16Units, Width: utf16.RuneLen}, Post: s.post}
	if isGroup := chatID[0] == '-' || chatID[0] == '@'; isGroup {
		service.PerMinute = groupPerMinute
	}
	s.chat = chat.New(service)
	return s, nil
}

func checkToken(token string) error {
	switch {
	case token == "":
		return errors.New("no Token is set")
	case len(token) > maxTokenBytes || !tokenSyntax.MatchString(token):
		return fmt.Errorf("the Token must have the form <bot id>:<secret>, with no quotes and at most %d bytes", maxTokenBytes)
	}
	return nil
}

// parseChatID does not quote a bad value, which may be the token by mistake.
func parseChatID(value string) (string, error) {
	value = setting.Unquote(value)
	switch id, err := strconv.ParseInt(value, 10, 64); {
	case value == "":
		return "", errors.New("no ChatID is set")
	case err == nil && id != 0:
		return strconv.FormatInt(id, 10), nil
	case nameSyntax.MatchString(value):
		return value, nil
	}
	return "", errors.New("the ChatID must be a chat's number, such as -1001234567890, or an @name, with no quotes")
}

func checkTopic(id int) error {
	if id < 0 || id != int(int32(id)) {
		return fmt.Errorf("the TopicID must be a positive 32-bit number, not %d", id)
	}
	return nil
}

// Deliver posts as many leading messages as fit into one, waiting for the chat's
// rate limit if it has to. It is safe for concurrent use.
func (s *Sink) Deliver(ctx context.Context, batch []flush.Item[string]) (int, error) {
	return s.chat.Deliver(ctx, batch)
}

type request struct {
	ChatID   string   `json:"chat_id"`
	TopicID  int      `json:"message_thread_id,omitempty"`
	Text     string   `json:"text"`
	Entities []entity `json:"entities,omitempty"`
	Preview  struct {
		Disabled bool `json:"is_disabled"`
	} `json:"link_preview_options"`
}

func (s *Sink) post(ctx context.Context, text string) error {
	req := request{ChatID: s.chatID, TopicID: s.topicID, Text: text, Entities: disarm(text)}
	req.Preview.Disabled = true
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	answer, err := s.endpoint.Post(ctx, body)
	if err != nil {
		return err
	}
	return s.outcome(answer)
}
