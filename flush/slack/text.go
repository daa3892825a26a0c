package slack

import (
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const zeroWidthSpace = '\u200b'

var markupEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// escape returns text in a form that notifies nobody. Slack needs only its three
// escapes. Compatible chats also act on a bare @name and cannot be told not to, so
// an invisible character goes between the two.
func escape(text string) string {
	var escaped strings.Builder
	for i, r := range text {
		escaped.WriteRune(r)
		if r == '@' && mentions(text[:i], text[i+1:]) {
			escaped.WriteRune(zeroWidthSpace)
		}
	}
	return markupEscaper.Replace(escaped.String())
}

// mentions tells whether an @ between two texts may notify someone. Inside a word,
// as in an e-mail address, only the names for a whole channel are taken to do so.
func mentions(before, after string) bool {
	if previous, _ := utf8.DecodeLastRuneInString(before); unicode.In(previous, unicode.Letter, unicode.Number) {
		return strings.HasPrefix(after, "everyone") || strings.HasPrefix(after, "here")
	}
	next, size := utf8.DecodeRuneInString(after)
	return size > 0 && !unicode.IsSpace(next)
}

// width returns how much of a post's length r can use. Slack does not say what it
// counts, so this is the larger figure: UTF-16 units, after escaping.
func width(r rune) int {
	switch r {
	case '&':
		return len("&amp;")
	case '<', '>':
		return len("&lt;")
	case '@':
		return 2
	}
	return utf16.RuneLen(r)
}
