package telegram

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/internal/chat"
	"github.com/lastcall-k8s/lastcall/flush/internal/post"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

type envelope struct {
	OK          bool   `json:"ok"`
	Description string `json:"description"`
	Parameters  struct {
		RetryAfter float64 `json:"retry_after"`
		MigrateTo  int64   `json:"migrate_to_chat_id"`
	} `json:"parameters"`
}

// outcome turns an answer into the error that tells the queue what to do.
func (s *Sink) outcome(answer post.Answer) error {
	var e envelope
	_ = json.Unmarshal(answer.Body, &e) // a proxy's page has no envelope
	if answer.Status == http.StatusOK && (e.OK || answer.Broken) {
		return nil
	}
	reason := strings.TrimPrefix(strings.TrimPrefix(e.Description, http.StatusText(answer.Status)), ": ")
	if e.Description == "" && !answer.Transient() {
		reason = "the answer is not the Bot API's"
	}
	err := s.endpoint.Describe(answer.Status, reason)
	switch {
	case answer.Transient() || answer.Broken:
		return chat.Throttled(answer.Failed(err), cmp.Or(post.Seconds(e.Parameters.RetryAfter), answer.RetryAfter()))
	case e.Parameters.MigrateTo != 0 && !s.migrated: // a supergroup never migrates
		s.chatID, s.migrated = strconv.FormatInt(e.Parameters.MigrateTo, 10), true
		return chat.ErrAgain
	case answer.Status == http.StatusRequestEntityTooLarge:
		return post.Refused(err)
	case answer.Status == http.StatusBadRequest && e.Description != "":
		return badRequest(reason, err)
	}
	return flush.BadDestination(err)
}

// The API words its own checks in prose, and passes on its backend's refusals,
// most of them about permission, as upper-case codes.
var (
	textFault        = regexp.MustCompile(`^(MESSAGE_(TOO_LONG|EMPTY)|ENTIT)|\b(text|entity|entities|UTF-8|message is too long)\b`)
	backendCode      = regexp.MustCompile(`^[A-Z][A-Z\d_]+$`)
	destinationWords = regexp.MustCompile(`(?i)\b(chat|chat_id|group|supergroup|channel|thread|topic|user|bot|rights)\b`)
)

// badRequest marks the error for a 400, where only the reason says whose fault
// it is.
func badRequest(reason string, err error) error {
	switch {
	case destinationWords.MatchString(reason):
		return flush.BadDestination(err)
	case textFault.MatchString(reason):
		return post.Refused(err)
	case backendCode.MatchString(reason):
		return flush.BadDestination(err)
	}
	// Some states of the bot get a 400 on every call, so an unknown reason blames
	// the message only if others get through.
	return fault.Mark(err, fault.Failure)
}
