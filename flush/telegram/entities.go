package telegram

import (
	"regexp"
	"strings"
	"unicode/utf16"
)

// maxEntities is as many as one message is relied on to keep.
const maxEntities = 100

// entity is a span of text, measured in UTF-16 units.
type entity struct {
	Type   string `json:"type"`
	Offset int    `json:"offset"`
	Length int    `json:"length"`
}

// linkable matches what may become a mention or a command, also through the
// characters that Telegram removes before it looks: some control
// characters and some combining marks.
var linkable = regexp.MustCompile(`\B[@/][\w\r\x{2028}-\x{202e}\pM]+`)

// disarm returns the entities that keep text from notifying someone or offering
// a command to tap. No field turns that off, but nothing inside code is linked.
func disarm(text string) []entity {
	var entities []entity
	var done, offset int
	for _, span := range linkable.FindAllStringIndex(text, -1) {
		from, to := span[0], span[1]
		if inPath := text[from] == '/' && (strings.HasSuffix(text[:from], "/") || strings.HasPrefix(text[to:], "/")); inPath {
			continue
		}
		if len(entities) == maxEntities {
			return []entity{{Type: "pre", Length: units(text)}}
		}
		e := entity{Type: "code", Offset: offset + units(text[done:from]), Length: units(text[from:to])}
		entities, done, offset = append(entities, e), to, e.Offset+e.Length
	}
	return entities
}

func units(text string) (n int) {
	for _, r := range text {
		n += utf16.RuneLen(r)
	}
	return n
}
