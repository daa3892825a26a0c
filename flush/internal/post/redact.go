package post

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// Shorter strings occur by chance, and hiding them would garble an error.
	minSecret = 4
	minPiece  = 8

	maxDetailRunes = 200
)

// Describe returns the error for an answer that is no success. The detail is the
// service's own words, which may echo the request.
func (e *Endpoint) Describe(status int, detail string) error {
	text := strings.TrimSpace(fmt.Sprintf("%s: %d %s", e.name, status, http.StatusText(status)))
	if status/100 == 3 {
		return fmt.Errorf("%s: redirects are not followed", text)
	}
	if detail = strings.TrimSpace(e.secrets.Replace(detail)); detail == "" {
		return errors.New(text)
	}
	return fmt.Errorf("%s: %.*q", text, maxDetailRunes, detail)
}

func (e *Endpoint) redact(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return &redactedError{text: e.name + ": " + e.secrets.Replace(err.Error()), is: func(target error) bool {
		return errors.Is(err, target)
	}}
}

// redactedError answers errors.Is for its cause but never hands the cause out,
// since a custom transport may have put the URL into it.
type redactedError struct {
	text string
	is   func(error) bool
}

func (e *redactedError) Error() string        { return e.text }
func (e *redactedError) Is(target error) bool { return e.is(target) }

// redactor hides every part of a request that can be a credential: all of the
// URL but its host, and the headers' values. It hides their pieces too, because
// an echo may escape the separators or quote only a part.
func redactor(u *url.URL, header http.Header) *strings.Replacer {
	password, _ := u.User.Password()
	secrets := []string{u.Path, u.EscapedPath(), u.RawQuery, u.User.Username(), password}
	if u.User != nil {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	for _, named := range []map[string][]string{u.Query(), header} {
		for _, values := range named {
			secrets = append(secrets, values...)
		}
	}
	var hidden []string
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			hidden = append(hidden, secret, url.QueryEscape(secret))
		}
		for piece := range strings.FieldsFuncSeq(secret, func(r rune) bool { return strings.ContainsRune("/:&= ", r) }) {
			if len(piece) >= minPiece {
				hidden = append(hidden, piece)
			}
		}
	}
	// A Replacer tries its arguments in order, and a prefix must not win.
	slices.SortFunc(hidden, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range hidden {
		pairs = append(pairs, secret, "[redacted]")
	}
	return strings.NewReplacer(pairs...)
}
