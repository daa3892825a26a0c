package slack

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
)

// These reasons say whose fault it is, whatever the status.
var (
	textFaults        = []string{"msg_too_long", "no_text"}
	destinationFaults = []string{
		"action_prohibited", "channel_is_archived", "channel_not_found", "invalid_token", "no_active_hooks", "no_service",
		"no_service_id", "no_team", "posting_to_general_channel_denied", "team_disabled", "user_not_found",
	}
)

// outcome turns an answer into the error that tells the queue what to do.
func (s *Sink) outcome(answer post.Answer) error {
	reason, refused := readBody(answer.Body)
	// Slack never answers with a web page, but a login screen in its way does.
	isPage := strings.HasPrefix(reason, "<")
	if answer.Successful() && !refused && !isPage {
		return nil
	}
	err := s.endpoint.Describe(answer.Status, reason)
	switch {
	case answer.Transient() || answer.Broken || reason == "ratelimited":
		return chat.Throttled(answer.Failed(err), answer.RetryAfter())
	case isPage && answer.Status != http.StatusRequestEntityTooLarge, slices.Contains(destinationFaults, reason):
		return flush.BadDestination(err)
	case answer.Status == http.StatusBadRequest, answer.Status == http.StatusRequestEntityTooLarge, slices.Contains(textFaults, reason):
		return post.Refused(err)
	}
	return flush.BadDestination(err)
}

// readBody returns the reason that a body gives. A webhook answers in plain text.
// Slack's Web API answers in JSON, and refuses with status 200 and "ok": false.
func readBody(body []byte) (reason string, refused bool) {
	reason = strings.TrimSpace(string(body))
	envelope := struct {
		OK    bool   `json:"ok"`
		Error string `json:"error"`
	}{OK: true}
	_ = json.Unmarshal(body, &envelope) // any other body leaves it as it is
	return cmp.Or(envelope.Error, reason), !envelope.OK
}
