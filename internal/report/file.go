package report

import (
	"cmp"
	"encoding/json"
	"os"
	"strings"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	pathVar     = "LASTCALL_TERMINATION_LOG"
	defaultPath = "/dev/termination-log"

	// The kubelet keeps this much of a container's message, and divides the Pod's
	// bytes evenly among its containers.
	maxContainerBytes = 4096
	maxPodBytes       = 12 << 10
)

// File is what is known about the container's termination log.
type File struct {
	Path       string // It is empty for Kubernetes' default.
	Containers int    // It counts all containers of the Pod, or is 0.
	// FallbackToLogs says that the kubelet shows the end of the log if the container
	// fails and the file is empty.
	FallbackToLogs bool
}

func (f File) limit() int { return min(maxContainerBytes, maxPodBytes/max(f.Containers, 1)) }

// Write writes the report to LASTCALL_TERMINATION_LOG, or else, in a cluster, to
// the termination log. A failure is only logged.
func (r Report) Write(log logr.Logger, f File) {
	path := setting.Env(pathVar)
	if path == "" && setting.InCluster() {
		path = cmp.Or(f.Path, defaultPath)
	}
	if path == "" {
		return
	}
	message := r.message(f.limit())
	if r.failure && f.FallbackToLogs {
		message = nil // The log has the reason, which a report must not hold.
	}
	if err := os.WriteFile(path, message, 0o644); err != nil {
		log.Info("Cannot write the termination log", "cause", err.Error())
	}
}

// message encodes as much of the report as fits the limit, bad news first.
func (r Report) message(limit int) []byte {
	const framing = len(`,"queues":[],"participants":[],"unprotected":[],"omitted":1000000000`)
	short := r
	short.Queues, short.Participants, short.Unprotected = nil, nil, nil
	room := limit - framing - len(encode(short))
	fits := func(entry []byte) bool {
		room -= len(entry) + len(",")
		return room >= 0
	}
	// The worst entry must fit, also in a Pod of many containers.
	nameBytes, detailBytes := min(100, limit/6), min(300, limit/4)
	for _, bad := range []bool{true, false} {
		for _, q := range r.Queues {
			if q.Name = clip(q.Name, nameBytes); (q.Abandoned > 0) == bad && room > 0 && fits(encode(q)) {
				short.Queues = append(short.Queues, q)
			}
		}
		for _, p := range r.Participants {
			p.Name, p.Detail = clip(p.Name, nameBytes), clip(p.Detail, detailBytes)
			if (p.Outcome == window.Overran || p.Outcome == window.Failed) == bad && room > 0 && fits(encode(p)) {
				short.Participants = append(short.Participants, p)
			}
		}
		for _, u := range r.Unprotected {
			if u.Name = clip(u.Name, nameBytes); bad && room > 0 && fits(encode(u)) {
				short.Unprotected = append(short.Unprotected, u)
			}
		}
	}
	short.Omitted = r.entries() - short.entries()
	return encode(short)
}

func (r Report) entries() int { return len(r.Queues) + len(r.Participants) + len(r.Unprotected) }

func encode[T Report | Queue | Participant | Unprotected | string](v T) []byte {
	encoded, _ := json.Marshal(v) // Strings and numbers always encode.
	return encoded
}

// clip shortens text until it takes about limit bytes in JSON, where one
// character can take six.
func clip(text string, limit int) string {
	short := text[:min(len(text), limit)]
	for len(encode(short)) > limit+len(`""`) {
		short = short[:len(short)*3/4]
	}
	if short == text {
		return text
	}
	return strings.ToValidUTF8(short, "") + "…"
}
