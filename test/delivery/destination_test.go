package delivery

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

const url = "https://destination.invalid"

type service struct {
	name    string
	newSink func(*http.Client) (flush.Sink[string], error)
}

var services = []service{
	{"httpsink", func(c *http.Client) (flush.Sink[string], error) {
		return httpsink.New[string](httpsink.Options{URL: url, HTTPClient: c})
	}},
	{"slack", func(c *http.Client) (flush.Sink[string], error) {
		return slack.New(slack.Options{WebhookURL: url, HTTPClient: c})
	}},
	{"telegram", func(c *http.Client) (flush.Sink[string], error) {
		return telegram.New(telegram.Options{Token: "1:token", ChatID: "-100", BaseURL: url, HTTPClient: c})
	}},
}

// A rule returns the status for a request with this text.
type rule func(text string) int

func always(status int) rule { return func(string) int { return status } }

// onlyFor answers status to a text that holds part, and accepts any other.
func onlyFor(part string, status int) rule {
	return func(text string) int {
		if strings.Contains(text, part) {
			return status
		}
		return http.StatusOK
	}
}

// destination answers in a form that all three sinks understand.
type destination struct {
	service service

	mu      sync.Mutex
	rule    rule
	arrived []string
}

func (d *destination) answer(r rule) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.rule = r
}

func (d *destination) messages() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.arrived)
}

// newSink returns the sink of a new process.
func (d *destination) newSink() flush.Sink[string] {
	return expect.Must(d.service.newSink(sinktest.Client(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Text, Data string }
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			panic(err)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		text := body.Text + body.Data
		status := d.rule(text)
		w.WriteHeader(status)
		if status != http.StatusOK {
			fmt.Fprint(w, `{"ok":false,"description":"Bad Request"}`)
			return
		}
		d.arrived = append(d.arrived, strings.Split(text, "\n")...)
		fmt.Fprint(w, `{"ok":true}`)
	})))
}
