package secretstore_test

import (
	"context"
	"log"

	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
)

var sink flush.SinkFunc[string] = func(_ context.Context, batch []flush.Item[string]) (int, error) {
	log.Println(batch[0].Value)
	return 1, nil
}

func Example() {
	store, err := secretstore.New(config.GetConfigOrDie(), secretstore.Options{})
	if err != nil {
		log.Fatal(err)
	}
	alerts, err := flush.NewQueue("shop/alerts", sink, flush.QueueOptions{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	_ = alerts // give it to mgr.Add
}
