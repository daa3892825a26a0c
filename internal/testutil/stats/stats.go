// Package stats summarises the measurements of benchmarks.
package stats

import (
	"cmp"
	"slices"
)

// Median returns the middle value. Of an even number it returns the upper of the
// two in the middle.
func Median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
