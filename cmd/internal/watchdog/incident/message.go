package incident

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/lastcall-k8s/lastcall/manager"
)

// maxMessage is the most that the kubelet reads of a termination log.
const maxMessage = 4096

// parseReport reads a termination message. It returns the zero Report for one
// that is not lastcall's.
func parseReport(message string) manager.Report {
	// The kubelet puts the runtime's own message in front, if there is one.
	const separator = ": "
	if at := strings.Index(message, separator+`{"lastcall":`); at >= 0 {
		message = message[at+len(separator):]
	}
	var report manager.Report
	if len(message) > maxMessage || json.Unmarshal(completed(message), &report) != nil || report.Version != manager.ReportVersion {
		return manager.Report{}
	}
	return report
}

// completed closes JSON whose end has been cut off, after its last whole value.
// The kubelet keeps only the beginning of a message when a Pod has many containers.
func completed(text string) []byte {
	text = strings.TrimRight(text, "0123456789") // The number may have had more digits.
	decoder := json.NewDecoder(strings.NewReader(text))
	var closers []byte
	var last, beforeLast int64 // where the last two tokens end
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return nil
		}
		beforeLast, last = last, decoder.InputOffset()
		switch token {
		case json.Delim('{'):
			closers = append(closers, '}')
		case json.Delim('['):
			closers = append(closers, ']')
		case json.Delim('}'), json.Delim(']'):
			closers = closers[:len(closers)-1]
		}
	}
	slices.Reverse(closers)
	if whole := append([]byte(text[:last]), closers...); json.Valid(whole) {
		return whole
	}
	return append([]byte(text[:beforeLast]), closers...) // The last token is a key with no value.
}
