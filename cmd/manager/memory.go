package main

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// goMemoryLimit returns the argument for debug.SetMemoryLimit: 90% of the
// container's limit, which the manifest puts in MEMORY_LIMIT. The rest is for
// memory that Go does not count. With no such limit, or with GOMEMLIMIT set, it
// returns -1, which changes nothing.
func goMemoryLimit() (int64, error) {
	text := setting.Env("MEMORY_LIMIT")
	if text == "" || setting.Env("GOMEMLIMIT") != "" {
		return -1, nil
	}
	limit, err := resource.ParseQuantity(text)
	if err != nil || limit.Value() < 1<<20 {
		return 0, fmt.Errorf("MEMORY_LIMIT: %q is not an amount of memory such as 128Mi", text)
	}
	return limit.Value() / 10 * 9, nil
}
