package slack_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/slack"
)

func Example() {
	// This server stands in for Slack.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
			http.Error(w, "invalid_payload", http.StatusBadRequest)
			return
		}
		fmt.Println(message.Text)
		fmt.Fprint(w, "ok")
	}))
	defer server.Close()

	sink, err := slack.New(slack.Options{WebhookURL: server.URL})
	if err != nil {
		log.Panic(err)
	}
	alerts, err := flush.NewQueue("shop/alerts", sink, flush.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	if err := alerts.Send("<!channel> notifies nobody"); err != nil {
		log.Panic(err)
	}

	// In an operator, mgr.Add(alerts) takes the place of this call.
	if err := alerts.OnShutdown(context.Background()); err != nil {
		log.Panic(err)
	}
	// Output: &lt;!channel&gt; notifies nobody
}

func ExampleOptions() {
	sink, err := slack.New(slack.Options{WebhookURL: os.Getenv("SLACK_WEBHOOK_URL"), MaxLength: 2000})
	if err != nil {
		log.Fatal(err)
	}
	_ = sink // give it to flush.NewQueue
}
