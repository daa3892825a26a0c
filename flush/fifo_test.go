package flush

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestFifoActsLikeASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var f fifo[int]
		var model, lane []int
		last, count := 0, rapid.IntRange(0, 3*maxBatch)
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for range count.Draw(t, "pushed") {
					e := f.push()
					if *e != 0 {
						t.Fatalf("a new element holds %d", *e)
					}
					last++
					*e, model = last, append(model, last)
				}
			},
			"take": func(t *rapid.T) {
				n := count.Draw(t, "taken")
				want := slices.Concat(lane, model[:min(n, len(model))])
				if lane, model = f.take(lane, n), model[min(n, len(model)):]; !slices.Equal(lane, want) {
					t.Fatalf("took %v, want %v", lane, want)
				}
			},
			"deliver": func(*rapid.T) {
				clear(lane)
				lane = lane[:0]
			},
			"trim": func(*rapid.T) { f.trim() },
			"": func(t *rapid.T) {
				if front := f.front(); f.n != len(model) || (front == nil) != (f.n == 0) || front != nil && *front != model[0] {
					t.Fatalf("%d elements from %v, want %v", f.n, front, model)
				}
			},
		})
	})
}
