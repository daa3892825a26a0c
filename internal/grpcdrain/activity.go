package grpcdrain

import (
	"regexp"
	"runtime/pprof"
	"strings"
)

// activity is what gRPC is doing for a connection. Of several, the last one counts.
type activity int

const (
	unknown activity = iota // The connection has ended, or the server is not grpc-go's.
	handshaking
	connected
	handling
)

const (
	// The profile follows the name of each function with "+" and an offset.
	inHandshake  = "google.golang.org/grpc.(*Server).handleRawConn+"
	inConnection = "google.golang.org/grpc.(*Server).serveStreams+"
	inHandler    = "google.golang.org/grpc.(*Server).handleStream+"

	// deepStack is a depth at which the profile may have left out a handler's first frames.
	deepStack = 100
)

var labelInProfile = regexp.MustCompile(`"` + regexp.QuoteMeta(connLabel) + `":"([^"]*)"`)

// activities are by label. A handler that has none, as one of gRPC's stream workers
// or after pprof.Do, is under the empty label.
type activities map[string]activity

func readActivities() activities {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Builder takes every write.
	found := activities{}
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		var label string
		if match := labelInProfile.FindStringSubmatch(stack); match != nil {
			label = match[1]
		}
		found[label] = max(found[label], activityIn(stack))
	}
	return found
}

func activityIn(stack string) activity {
	switch {
	case strings.Contains(stack, inHandler) || strings.Count(stack, "\n") > deepStack:
		return handling
	case strings.Contains(stack, inConnection):
		return connected
	case strings.Contains(stack, inHandshake):
		return handshaking
	default:
		return unknown
	}
}

// hasNoHandler is true only if that is certain. A handler without a label could be
// any connection's.
func (a activities) hasNoHandler(label string) bool {
	return a[label] == connected && a[""] != handling
}
