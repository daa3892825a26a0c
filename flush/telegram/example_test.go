package telegram_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/telegram"
	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
)

func Example() {
	api := &botapi.Server{} // stands in for Telegram
	server := httptest.NewServer(api)
	defer server.Close()

	sink, err := telegram.New(telegram.Options{Token: botapi.Token, ChatID: "-1001234567890", BaseURL: server.URL})
	if err != nil {
		log.Panic(err)
	}
	alerts, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	if err := alerts.Send("shop/web-0 was killed"); err != nil {
		log.Panic(err)
	}

	// In an operator, mgr.Add(alerts) takes the place of this call.
	if err := alerts.OnShutdown(context.Background()); err != nil {
		log.Panic(err)
	}
	fmt.Println(api.Messages()[0].Text)
	// Output: shop/web-0 was killed
}
