//go:build unix

// Command released is a replica on a folder. The chaos test builds it inside a
// copy of the first release.
package main

import (
	"log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/test/chaos/internal/replica"
)

func main() {
	r := replica.New()
	store, err := dirstore.New(r.Store.Dir)
	if err != nil {
		log.Fatal(err)
	}
	r.Run(flush.QueueOptions{Store: store})
}
