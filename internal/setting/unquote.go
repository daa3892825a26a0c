package setting

import "strings"

// quotes are the marks that a shell, an .env file or a word processor puts
// around a value.
const quotes = "\"'`“”‘’"

// Unquote removes the white space and the quotes around a pasted value. Use it
// for values that cannot begin with a quote. A quote at the end alone stays,
// since a URL may end with one.
func Unquote(text string) string {
	text = strings.TrimSpace(text)
	if strings.IndexAny(text, quotes) != 0 {
		return text
	}
	return strings.TrimSpace(strings.Trim(text, quotes))
}
