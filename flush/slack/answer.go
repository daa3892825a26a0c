package slack

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
)

// maxWait bounds Retry-After, which Discord gives in milliseconds. If a chat does
// want a longer pause, it says so again.
const maxWait = time.Minute

// These are Slack's reasons. Any other words stay out of errors.
var (
	textFaults        = []string{"msg_too_long", "no_text"}
	destinationFaults = []string{
		"action_prohibited", "channel_is_archived", "channel_not_found", "invalid_auth", "invalid_token", "no_active_hooks",
		"no_service", "no_service_id", "no_team", "not_authed", "not_in_channel", "posting_to_general_channel_denied",
		"team_disabled", "user_not_found",
	}
	rateLimits  = []string{"rate_limited", "ratelimited"}
	knownFaults = slices.Concat(textFaults, destinationFaults, rateLimits, []string{"invalid_payload", "rollup_error"})
)

// outcome turns an answer into the error that tells the queue what to do.
func (s *Sink) outcome(answer post.Answer) error {
	reason, refused := readBody(answer.Body)
	// Slack never answers with a web page, but a login screen in its way does.
	isPage := strings.HasPrefix(reason, "<")
	switch {
	case answer.Successful() && !refused && !isPage:
		return nil
	case isPage:
		reason = "the answer is a web page"
	case !slices.Contains(knownFaults, reason):
		reason = ""
	}
	err := s.endpoint.Describe(answer.Status, reason)
	switch {
	case slices.Contains(textFaults, reason):
		return chat.BadText(err)
	case slices.Contains(destinationFaults, reason):
		return flush.BadDestination(err) // No other message could get past.
	case slices.Contains(rateLimits, reason):
		answer.Status = http.StatusTooManyRequests // The Web API says so with status 200.
	case answer.NeedsRepair():
		err = flush.BadDestination(err)
	}
	wait := min(answer.RetryAfter(), maxWait)
	return chat.Throttled(answer.Mark(err, wait), wait)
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
