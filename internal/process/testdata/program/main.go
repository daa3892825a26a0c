// Command program prints which of its goroutines count as its work.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/test/testdata/work"
)

func main() {
	begun := make(chan struct{})
	process.Label(context.Background(), "test", "")
	go work.Wait(begun)
	go time.Sleep(time.Hour)
	process.Label(context.Background(), "other", "")
	<-begun
	for _, g := range process.LabelledGoroutines("test") {
		if g.Func != "" {
			fmt.Println(g.Func)
		}
	}
}
