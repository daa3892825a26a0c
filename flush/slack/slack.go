// Package slack delivers a queue's messages to a Slack incoming webhook as plain
// text.
//
// The sink makes one call a second after a small burst, and merges a backlog
// into digests. It splits text of up to 64 KiB into parts, and rejects longer or
// blank text without a call. Markup, mentions and link previews are off. Slack
// has no idempotency key: a retry after a timeout can post twice.
package slack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
)

// maxWidth is the length that Slack advises. It does not say what it counts, so
// width takes the larger figure: UTF-16 units, after escaping.
const maxWidth = 4000

var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func width(r rune) int {
	switch r {
	case '&':
		return len("&amp;")
	case '<', '>':
		return len("&lt;")
	}
	return utf16.RuneLen(r)
}

// destinationFaults are the error bodies that mean a dead webhook even with
// status 400.
var destinationFaults = []string{
	"action_prohibited", "channel_is_archived", "channel_not_found", "invalid_token", "no_active_hooks", "no_service",
	"no_service_id", "no_team", "posting_to_general_channel_denied", "team_disabled", "user_not_found",
}

// Options are the settings of a [Sink].
type Options struct {
	// WebhookURL is the incoming webhook, which is a secret: no error contains
	// more of it than the host. Whitespace around it is ignored.
	WebhookURL string
	// HTTPClient is optional. Its redirect policy is not used.
	HTTPClient *http.Client
}

// Sink is a [flush.Sink] for one webhook. Queues that post to the same webhook
// should share one Sink, and so its pace.
type Sink struct {
	chat     *chat.Sink
	endpoint *post.Endpoint
}

var _ flush.Sink[string] = (*Sink)(nil)

// New checks opts and returns a sink. It makes no call.
func New(opts Options) (*Sink, error) {
	u, err := post.ParseURL("WebhookURL", opts.WebhookURL)
	if err != nil {
		return nil, fmt.Errorf("slack: %w", err)
	}
	s := &Sink{endpoint: post.New("slack", u, "application/json", nil, opts.HTTPClient)}
	s.chat = chat.New(chat.Service{Name: "slack", Size: chat.Size{Limit: maxWidth, Width: width}, Post: s.post})
	return s, nil
}

// Deliver posts as many leading messages as fit into one, waiting for the
// webhook's rate limit if it has to. It is safe for concurrent use.
func (s *Sink) Deliver(ctx context.Context, batch []flush.Item[string]) (int, error) {
	return s.chat.Deliver(ctx, batch)
}

type request struct {
	Text        string `json:"text"`
	Markup      bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

func (s *Sink) post(ctx context.Context, text string) error {
	body, err := json.Marshal(request{Text: escaper.Replace(text)})
	if err != nil {
		return err
	}
	answer, err := s.endpoint.Post(ctx, body)
	if err != nil {
		return err
	}
	reason := strings.TrimSpace(string(answer.Body))
	// Slack never answers with a web page, but a login screen in its way does.
	isPage := strings.HasPrefix(reason, "<")
	if answer.Status == http.StatusOK && !isPage {
		return nil
	}
	err = s.endpoint.Refusal(answer.Status, reason)
	switch {
	case answer.Transient() || answer.Broken:
		return chat.Throttled(err, answer.RetryAfter())
	case answer.Status == http.StatusRequestEntityTooLarge, reason == "no_text",
		answer.Status == http.StatusBadRequest && !isPage && !slices.Contains(destinationFaults, reason):
		return chat.BadText(err)
	}
	return flush.BadDestination(err)
}
