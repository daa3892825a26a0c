package main

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"time"
)

// operatorLog takes the operator's own account from its log, and puts the
// shutdown's lines and every error on the timeline.
type operatorLog struct {
	line *timeline

	mu      sync.Mutex
	account counts
}

func (l *operatorLog) counts() counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.account
}

func (l *operatorLog) read(r io.Reader) {
	lines := bufio.NewReader(r)
	for {
		text, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		l.note(text)
	}
}

func (l *operatorLog) note(text string) {
	var entry struct {
		Level, Msg, Error, Queue, Ceiling, DrainDelay string
		Count                                         int
		Queues                                        []string
	}
	if json.Unmarshal([]byte(text), &entry) != nil {
		l.line.say("operator", "prints %s", strings.TrimSpace(text))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case entry.Msg == "Container did not stop cleanly":
		l.account.sent++
	case entry.Msg == "Shutdown limits":
		l.account.ceiling, _ = time.ParseDuration(entry.Ceiling) // a zero fails the check
		l.line.say("operator", "has a ceiling of %s and a drain delay of %s", entry.Ceiling, entry.DrainDelay)
	case entry.Msg == "Shutting down":
		l.line.say("operator", "drains and flushes, side by side")
	case entry.Msg == "Shutdown summary":
		for _, queue := range entry.Queues {
			l.line.say("operator", "logs    %s", queue)
		}
	case entry.Level == "error":
		l.line.say("operator", "ERROR   %s: %s", entry.Msg, entry.Error)
		if entry.Queue == chatQueue && strings.HasSuffix(entry.Msg, "abandoned") {
			l.account.abandoned += entry.Count
		}
	}
}
