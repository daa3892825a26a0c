package process

import (
	"context"
	"slices"
	"sync"
)

// adopters has the contexts of the running servers that cannot give their requests
// a context, as a gRPC server cannot.
var adopters struct {
	sync.Mutex
	contexts []*context.Context
}

// AddAdopter lists the context of such a server until it ends.
func AddAdopter(ctx context.Context) {
	adopters.Lock()
	defer adopters.Unlock()
	adopters.contexts = append(adopters.contexts, &ctx)
	context.AfterFunc(ctx, func() {
		adopters.Lock()
		defer adopters.Unlock()
		adopters.contexts = slices.DeleteFunc(adopters.contexts, func(other *context.Context) bool { return other == &ctx })
	})
}

// NewestAdopter returns the context that was listed last, or nil.
func NewestAdopter() context.Context {
	adopters.Lock()
	defer adopters.Unlock()
	if len(adopters.contexts) == 0 {
		return nil
	}
	return *adopters.contexts[len(adopters.contexts)-1]
}
