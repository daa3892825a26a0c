// Package slack delivers a queue's messages to an incoming webhook of Slack, or
// of a compatible chat such as Mattermost, as plain text.
//
// The sink makes one call a second after a small burst, and merges a backlog
// into digests. It splits text of up to 64 KiB into parts, and rejects longer or
// blank text without a call. Markup, mentions and link previews are off. Slack
// has no idempotency key: a retry after a timeout can post twice.
package slack

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
)

const (
	// defaultMaxLength is the length that Slack advises.
	defaultMaxLength = 4000
	// Slack cuts off text that is longer than highestMaxLength.
	lowestMaxLength, highestMaxLength = 100, 40_000
)

// Options are the settings of a [Sink].
type Options struct {
	// WebhookURL is the incoming webhook, which is a secret: no error contains
	// more of it than the host. Whitespace and quotes around it are ignored. For
	// Discord, add "/slack" to the end of the webhook's URL.
	WebhookURL string
	// HTTPClient is optional. Its redirect policy is not used.
	HTTPClient *http.Client
	// MaxLength is the most characters that one post may hold, from 100 to 40,000.
	// It defaults to 4,000. Set it for a compatible chat that takes fewer, such as
	// Discord with 2,000.
	MaxLength int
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
	limit := cmp.Or(opts.MaxLength, defaultMaxLength)
	if limit < lowestMaxLength || limit > highestMaxLength {
		return nil, fmt.Errorf("slack: MaxLength must be from %d to %d, not %d", lowestMaxLength, highestMaxLength, limit)
	}
	s := &Sink{endpoint: post.New("slack", u, "application/json", nil, opts.HTTPClient)}
	s.chat = chat.New(chat.Service{Name: "slack", Size: chat.Size{Limit: limit, Width: width}, Post: s.post})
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
	body, err := json.Marshal(request{Text: escape(text)})
	if err != nil {
		return err
	}
	answer, err := s.endpoint.Post(ctx, body)
	if err != nil {
		return err
	}
	return s.outcome(answer)
}
