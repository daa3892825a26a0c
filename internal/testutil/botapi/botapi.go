// Package botapi is a stand-in for the Telegram Bot API's sendMessage, for tests
// and the demo. It enforces the documented limits, records what it is sent, and
// fails on request.
package botapi

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// Token is the only bot token that a [Server] accepts.
const Token = "123456:stand-in-secret"

// Mode is how a [Server] answers.
type Mode int

const (
	// Up follows the protocol.
	Up Mode = iota
	// Down drops the connection without an answer.
	Down
	// Throttled answers 429 with a retry_after of 5 s, as a closing server does.
	Throttled
	// BadGateway answers 502 with a proxy's HTML page.
	BadGateway
)

// Message is a message that a [Server] accepted.
type Message struct {
	Time    time.Time
	ChatID  string
	TopicID int32
	// Text is as the chat shows it, after the service's silent edits.
	Text string
	// Live lists the @mentions and /commands that became links.
	Live []string
	// Preview tells whether link previews were left on.
	Preview bool
}

// Call is one request, accepted or not.
type Call struct {
	Time time.Time
	// Status is 0 if the connection was dropped.
	Status int
}

// Server is an http.Handler. The zero value is up and knows every chat; one with
// a negative ID or an @name is a group.
type Server struct {
	mu       sync.Mutex
	mode     Mode
	delay    time.Duration
	refused  []string
	chats    map[string]*chat
	messages []Message
	calls    []Call
}

// SetMode changes how later requests are answered.
func (s *Server) SetMode(mode Mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mode = mode
}

// SetDelay makes every request wait before it is handled. One whose client gives
// up meanwhile posts nothing.
func (s *Server) SetDelay(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = delay
}

// RefuseText answers 400 to every text that contains part.
func (s *Server) RefuseText(part string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused = append(s.refused, part)
}

// BreakChat answers every message for a chat with an error, such as 403 "bot was
// kicked from the group chat". Status 0 mends the chat.
func (s *Server) BreakChat(chatID string, status int, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chat(chatID).fault = failure(status, reason)
}

// Migrate turns a group into a supergroup with a new ID.
func (s *Server) Migrate(chatID string, to int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := failure(http.StatusBadRequest, "group chat was upgraded to a supergroup chat")
	fault.Parameters.MigrateTo = to
	s.chat(chatID).fault = fault
}

// Messages returns the accepted messages, oldest first.
func (s *Server) Messages() []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.messages)
}

// Lines returns the lines of all accepted messages that are not empty, which
// takes digests of one-line messages apart again.
func (s *Server) Lines() []string {
	var lines []string
	for _, m := range s.Messages() {
		lines = append(lines, strings.FieldsFunc(m.Text, func(r rune) bool { return r == '\n' })...)
	}
	return lines
}

// Calls returns the requests handled so far, oldest first.
func (s *Server) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// ServeHTTP answers POST /bot<token>/sendMessage.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.serve(w, r) {
		panic(http.ErrAbortHandler)
	}
}

// RoundTrip serves a request without a network, whatever its host, so that
// &http.Client{Transport: s} works on a fake clock.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	w := httptest.NewRecorder()
	if !s.serve(w, r) {
		return nil, errors.Join(io.EOF, r.Context().Err())
	}
	return w.Result(), nil
}

// serve reports whether it answered.
func (s *Server) serve(w http.ResponseWriter, r *http.Request) bool {
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	s.mu.Lock()
	delay := s.delay
	s.mu.Unlock()
	_ = sleep.For(r.Context(), delay)

	s.mu.Lock()
	defer s.mu.Unlock()
	call := Call{Time: time.Now()}
	switch {
	case s.mode == Down || err != nil || r.Context().Err() != nil:
	case s.mode == BadGateway:
		call.Status = http.StatusBadGateway
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(call.Status)
		_, _ = io.WriteString(w, "<html>\r\n<body><h1>502 Bad Gateway</h1></body>\r\n</html>\r\n")
	case s.mode == Throttled:
		call.Status = tooManyRequests(5 * time.Second).write(w)
	default:
		call.Status = s.sendMessage(r, body).write(w)
	}
	s.calls = append(s.calls, call)
	return call.Status != 0
}

// envelope is the body of every answer that comes from the API itself.
type envelope struct {
	OK          bool   `json:"ok"`
	ErrorCode   int    `json:"error_code,omitzero"`
	Description string `json:"description,omitzero"`
	Parameters  struct {
		RetryAfter int   `json:"retry_after,omitzero"`
		MigrateTo  int64 `json:"migrate_to_chat_id,omitzero"`
	} `json:"parameters,omitzero"`
	Result struct {
		MessageID int    `json:"message_id"`
		Text      string `json:"text"`
	} `json:"result,omitzero"`
}

func failure(status int, reason string) envelope {
	return envelope{ErrorCode: status, Description: strings.TrimSuffix(http.StatusText(status)+": "+reason, ": ")}
}

func tooManyRequests(wait time.Duration) envelope {
	seconds := int((wait + time.Second - 1) / time.Second)
	e := failure(http.StatusTooManyRequests, "retry after "+strconv.Itoa(seconds))
	e.Parameters.RetryAfter = seconds
	return e
}

func (e envelope) write(w http.ResponseWriter) (status int) {
	status = max(e.ErrorCode, http.StatusOK)
	w.Header().Set("Content-Type", "application/json")
	if e.Parameters.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(e.Parameters.RetryAfter))
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(e)
	return status
}
