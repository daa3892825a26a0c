package botapi

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/time/rate"
)

// Where the documentation leaves a choice, these are the stricter reading.
const (
	maxRawBytes    = 32768
	maxUTF16Units  = 4096
	maxEntities    = 100
	chatBurst      = 3
	groupPerMinute = 20
)

type request struct {
	ChatID   json.RawMessage `json:"chat_id"`
	TopicID  int32           `json:"message_thread_id"`
	Text     string          `json:"text"`
	Entities []entity        `json:"entities"`
	// Markup is not modelled, so any parse_mode is refused.
	ParseMode json.RawMessage `json:"parse_mode"`
	Preview   struct {
		Disabled bool `json:"is_disabled"`
	} `json:"link_preview_options"`
}

type entity struct {
	Type   string `json:"type"`
	Offset int    `json:"offset"`
	Length int    `json:"length"`
}

func (s *Server) sendMessage(r *http.Request, body []byte) envelope {
	path, isBot := strings.CutPrefix(r.URL.Path, "/bot")
	token, method, _ := strings.Cut(path, "/")
	switch {
	case isBot && token != Token:
		return failure(http.StatusUnauthorized, "")
	case !isBot || !strings.EqualFold(method, "sendMessage"):
		return failure(http.StatusNotFound, "")
	}
	var req request
	if r.Header.Get("Content-Type") == "application/json" && json.Unmarshal(body, &req) != nil {
		return failure(http.StatusBadRequest, "can't parse JSON object")
	}
	if reason := s.objection(req, body); reason != "" {
		return failure(http.StatusBadRequest, reason)
	}
	chatID := strings.Trim(string(req.ChatID), `"`)
	c := s.chat(chatID)
	if c.fault.ErrorCode != 0 {
		return c.fault
	}
	if wait := c.admit(); wait > 0 {
		return tooManyRequests(wait)
	}
	message := Message{
		Time: time.Now(), ChatID: chatID, TopicID: req.TopicID,
		Text: edit(req.Text), Live: live(req), Preview: !req.Preview.Disabled,
	}
	s.messages = append(s.messages, message)
	answer := envelope{OK: true}
	answer.Result.MessageID, answer.Result.Text = len(s.messages), message.Text
	return answer
}

// objection returns the reason for a 400, if there is one.
func (s *Server) objection(req request, body []byte) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields) // a body that is not JSON has no text either
	for name, value := range fields {
		if string(value) == "null" {
			return "field \"" + name + "\" must not be null"
		}
	}
	text, size := edit(req.Text), units(req.Text)
	switch {
	case req.Text == "":
		return "message text is empty"
	case !utf8.Valid(body):
		return "strings must be encoded in UTF-8"
	case strings.Trim(string(req.ChatID), `"`) == "":
		return "chat_id is empty"
	case req.ParseMode != nil:
		return "unsupported parse_mode"
	case len(req.Text) > maxRawBytes:
		return "text is too long"
	case strings.TrimFunc(text, func(r rune) bool { return unicode.In(r, unicode.White_Space, unicode.Cf) }) == "":
		return "text must be non-empty"
	case units(text) > maxUTF16Units:
		return "message is too long"
	case slices.ContainsFunc(req.Entities, func(e entity) bool { return e.Offset < 0 || e.Offset+e.Length > size }):
		return "ENTITY_BOUNDS_INVALID"
	case slices.ContainsFunc(s.refused, func(part string) bool { return strings.Contains(text, part) }):
		return "can't parse entities"
	}
	return ""
}

func units(text string) int { return len(utf16.Encode([]rune(text))) }

// removed tells whether the service drops r from a text.
func removed(r rune) bool {
	return r == '\r' || r >= 0x2028 && r <= 0x202e || r == 0x030a || r == 0x0333 || r == 0x033f
}

// edit makes the changes that the service makes without saying so.
func edit(text string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		switch {
		case removed(r):
			return -1
		case r < ' ' && r != '\n':
			return ' '
		}
		return r
	}, text), " \n")
}

var autoLink = regexp.MustCompile(`\B@\w{4,32}\b|(?:^|[^\w/])(/\w{1,64})\b/?`)

// live returns the mentions and commands that no code or pre entity covers.
func live(req request) []string {
	var found []string
	// The service looks for links after it has removed characters.
	var kept []byte
	var offsets []int // for each kept byte, in UTF-16 units of req.Text
	offset := 0
	for _, r := range req.Text {
		if !removed(r) {
			kept = utf8.AppendRune(kept, r)
			offsets = append(offsets, slices.Repeat([]int{offset}, utf8.RuneLen(r))...)
		}
		offset += utf16.RuneLen(r)
	}
	text := string(kept)
	for _, m := range autoLink.FindAllStringSubmatchIndex(text, -1) {
		from := max(m[0], m[2])
		link, first, last := text[from:m[1]], offsets[from], offsets[m[1]-1]
		covered := slices.ContainsFunc(req.Entities[:min(len(req.Entities), maxEntities)], func(e entity) bool {
			return (e.Type == "code" || e.Type == "pre") && e.Offset <= first && last < e.Offset+e.Length
		})
		if !covered && !strings.HasSuffix(link, "/") {
			found = append(found, link)
		}
	}
	return found
}

type chat struct {
	group  bool
	fault  envelope
	second *rate.Limiter
	posted []time.Time
}

func (s *Server) chat(id string) *chat {
	if s.chats == nil {
		s.chats = map[string]*chat{}
	}
	if s.chats[id] == nil {
		s.chats[id] = &chat{group: strings.IndexAny(id, "-@") == 0, second: rate.NewLimiter(1, chatBurst)}
	}
	return s.chats[id]
}

// admit counts a message, or returns how long it has to wait.
func (c *chat) admit() time.Duration {
	if n := len(c.posted); c.group && n >= groupPerMinute {
		if wait := time.Until(c.posted[n-groupPerMinute].Add(time.Minute)); wait > 0 {
			return wait
		}
	}
	if !c.second.Allow() {
		return time.Second
	}
	c.posted = append(c.posted, time.Now())
	return 0
}
