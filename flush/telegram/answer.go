package telegram

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
)

// A description is known by the first of these phrases that it contains. The rest
// of it stays out of errors, because it can quote the token or the text.
var (
	textFaults = []string{
		"message is too long", "text is too long", "message text is empty", "text must be non-empty", "can't parse entities",
		"must be encoded in UTF-8", "MESSAGE_TOO_LONG", "MESSAGE_EMPTY", "ENTITIES_TOO_LONG",
	}
	destinationFaults = []string{
		"chat not found", "chat_id is empty", "chat was deleted", "chat was deactivated", "chat was upgraded", "thread not found",
		"bot was blocked by the user", "bot was kicked", "bot is not a member", "bot can't initiate conversation",
		"bot can't send messages to bots", "user is deactivated", "not enough rights", "have no rights", "need administrator rights",
		"CHANNEL_PRIVATE", "CHAT_ADMIN_REQUIRED", "CHAT_RESTRICTED", "CHAT_WRITE_FORBIDDEN", "PEER_ID_INVALID",
		"TOPIC_CLOSED", "TOPIC_DELETED", "USER_BANNED_IN_CHANNEL",
	}
	knownFaults = slices.Concat(textFaults, destinationFaults, []string{"logged out", "restart"})
)

type envelope struct {
	OK          bool   `json:"ok"`
	Description string `json:"description"`
	Parameters  struct {
		RetryAfter float64 `json:"retry_after"`
		MigrateTo  int64   `json:"migrate_to_chat_id"`
	} `json:"parameters"`
}

// reason returns the known phrase in the description, or "".
func (e envelope) reason() string {
	for _, phrase := range knownFaults {
		if strings.Contains(e.Description, phrase) {
			return phrase
		}
	}
	return ""
}

// outcome turns an answer into the error that tells the queue what to do.
func (s *Sink) outcome(answer post.Answer) error {
	var e envelope
	_ = json.Unmarshal(answer.Body, &e) // a proxy's page has no envelope
	if answer.Status == http.StatusOK && (e.OK || answer.Broken) {
		return nil
	}
	reason := e.reason()
	if e.Description == "" && answer.NeedsRepair() {
		reason = "the answer is not the Bot API's"
	}
	err := s.endpoint.Describe(answer.Status, reason)
	switch {
	case e.Parameters.MigrateTo != 0 && !s.migrated: // a supergroup never migrates
		s.chatID, s.migrated = strconv.FormatInt(e.Parameters.MigrateTo, 10), true
		return chat.ErrAgain
	case answer.Status == http.StatusBadRequest && slices.Contains(textFaults, reason):
		return chat.BadText(err)
	case slices.Contains(destinationFaults, reason):
		return flush.BadDestination(err) // No other message could get past.
	case answer.NeedsRepair():
		err = flush.BadDestination(err)
	}
	wait := cmp.Or(post.Seconds(e.Parameters.RetryAfter), answer.RetryAfter())
	return chat.Throttled(answer.Mark(err, wait), wait)
}
