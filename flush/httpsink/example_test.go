package httpsink_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
)

type Order struct {
	Number int `json:"number"`
}

func Example() {
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event struct {
			Source, Type string
			Data         Order
		}
		if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fmt.Println(event.Source, event.Type, event.Data.Number)
	}))
	defer receiver.Close()

	sink, err := httpsink.New[Order](httpsink.Options{URL: receiver.URL, Source: "/shop", Type: "com.example.order"})
	if err != nil {
		log.Panic(err)
	}
	orders, err := flush.NewQueue("shop/orders", sink, flush.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	if err := orders.Send(Order{Number: 42}); err != nil {
		log.Panic(err)
	}

	// In an operator, mgr.Add(orders) takes the place of this call.
	if err := orders.OnShutdown(context.Background()); err != nil {
		log.Panic(err)
	}
	// Output: /shop com.example.order 42
}
