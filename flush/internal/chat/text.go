package chat

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// maxTextBytes is the size of the longest message that is split and sent.
const maxTextBytes = 64 << 10

// check returns why no service would be asked to post text, or nil.
func check(text string) error {
	switch {
	case len(text) > maxTextBytes:
		return fmt.Errorf("the message has %d bytes, and the limit is %d", len(text), maxTextBytes)
	case blank(text):
		return errors.New("the message is blank")
	}
	return nil
}

func blank(text string) bool {
	const brailleBlank, objectReplacement = 0x2800, 0xfffc
	return !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Cf) && r != brailleBlank && r != objectReplacement
	})
}

// Size is how much text fits into one call.
type Size struct {
	Limit int
	// Width is how much of the limit a character uses.
	Width func(rune) int
}

func (s Size) of(text string) (width int) {
	for _, r := range text {
		width += s.Width(r)
	}
	return width
}

// split cuts text into parts that fit. It leaves out those that are blank, which
// a service would refuse.
func (s Size) split(text string) []string {
	var parts []string
	for text != "" {
		end := s.cut(text)
		if !blank(text[:end]) {
			parts = append(parts, text[:end])
		}
		text = text[end:]
	}
	return parts
}

// cut returns where the first part of text ends: after a line if that wastes
// little room, else between two characters as a reader sees them, else between
// two code points.
func (s Size) cut(text string) int {
	var width, line, character, flags int
	var previous rune
	for i, r := range text {
		if unicode.Is(unicode.Regional_Indicator, r) {
			flags++
		} else {
			flags = 0
		}
		secondHalfOfFlag := flags > 0 && flags%2 == 0
		if nearlyFull := width >= s.Limit*7/8; nearlyFull && previous == '\n' {
			line = i
		} else if nearlyFull && !secondHalfOfFlag && !joined(previous, r) {
			character = i
		}
		if width += s.Width(r); width > s.Limit {
			return cmp.Or(line, character, i)
		}
		previous = r
	}
	return len(text)
}

// joined tells whether r continues the character that previous belongs to.
func joined(previous, r rune) bool {
	const joiner, firstSkinTone, lastSkinTone = 0x200d, 0x1f3fb, 0x1f3ff
	return previous == joiner || unicode.In(r, unicode.M, unicode.Cf) || r >= firstSkinTone && r <= lastSkinTone
}

// separator returns what goes between two messages of a digest. An empty line
// sets apart a message that has several lines of its own.
func separator(before, after string) string {
	if strings.Contains(before, "\n") || strings.Contains(after, "\n") {
		return "\n\n"
	}
	return "\n"
}
