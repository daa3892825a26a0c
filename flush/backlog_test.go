package flush

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestWorkerAndSaverGiveAMessageTheSameID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, seq := stamp[int]{idPrefix: "queue-"}, int64(0)
		var entries []*entry[int]
		for _, step := range rapid.SliceOf(rapid.Int64Range(1, 300)).Draw(t, "steps") {
			seq += step
			entries = append(entries, &entry[int]{seq: seq})
		}
		for i, got := range s.appendItems(nil, entries) {
			if want := s.item(entries[i]); got != want {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestBacklogActsLikeASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b backlog[int64]
		var model []*entry[int64]
		count := rapid.IntRange(0, 3*pageSize)
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for range count.Draw(t, "added") {
					e := b.add()
					if e.value != 0 {
						t.Fatalf("a new entry holds %d", e.value)
					}
					e.value, model = e.seq, append(model, e)
				}
			},
			"remove": func(t *rapid.T) {
				from := rapid.IntRange(0, len(model)).Draw(t, "from")
				to := min(from+count.Draw(t, "removed"), len(model))
				b.remove(model[from:to])
				model = slices.Delete(model, from, to)
			},
			"": func(t *rapid.T) {
				seq := rapid.Int64Range(0, b.last).Draw(t, "after")
				want := slices.DeleteFunc(slices.Clone(model), func(e *entry[int64]) bool { return e.value <= seq })
				if got := slices.Collect(b.after(seq)); !slices.Equal(got, want) {
					t.Fatalf("got %d entries after %d, want %d", len(got), seq, len(want))
				}
				for _, p := range b.pages[:max(len(b.pages)-1, 0)] {
					if p.used == 0 {
						t.Fatalf("page %d is empty, and was kept", p.number)
					}
				}
			},
		})
	})
}
