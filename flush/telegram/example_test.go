package telegram_test

import (
	"context"
	"log"
	"os"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
)

func Example() {
	sink, err := telegram.New(telegram.Options{Token: os.Getenv("TELEGRAM_BOT_TOKEN"), ChatID: os.Getenv("TELEGRAM_CHAT_ID")})
	if err != nil {
		log.Fatal(err)
	}
	alerts, err := flush.NewQueue("shop/alerts", sink, flush.QueueOptions{})
	if err != nil {
		log.Fatal(err)
	}
	if err := alerts.Send("shop/web-0 was killed"); err != nil {
		log.Fatal(err)
	}

	// In an operator, mgr.Add(alerts) takes the place of this call.
	if err := alerts.OnShutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}
