package chat

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestSplitLosesNothingAndFits(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "ж", "😀", "e\u0301", "🇩🇪", "👩\u200d💻", "\n", " ", "\u0301"})
	visible := func(text string) string { return strings.NewReplacer(" ", "", "\n", "", "\u200d", "").Replace(text) }
	rapid.Check(t, func(t *rapid.T) {
		size := Size{Limit: rapid.IntRange(2, 60).Draw(t, "limit"), Width: utf16.RuneLen}
		text := strings.Join(rapid.SliceOfN(pieces, 0, 200).Draw(t, "text"), "")
		parts := size.split(text)
		for _, part := range parts {
			if size.of(part) > size.Limit || !utf8.ValidString(part) || blank(part) {
				t.Fatalf("bad part %q", part)
			}
		}
		if visible(strings.Join(parts, "")) != visible(text) {
			t.Fatalf("got %q", parts)
		}
	})
}

func TestSplitKeepsLinesAndCharactersWhole(t *testing.T) {
	size := Size{Limit: 80, Width: utf16.RuneLen}
	x := func(n int) string { return strings.Repeat("x", n) }
	for _, want := range [][]string{
		{x(80)},
		{x(80), "x"},
		{x(72) + "\n", x(20)},
		{"title\n" + x(74), x(20)},
		{x(79), "😀"},
		{x(79), "e\u0301"},
		{x(77), "👩\u200d💻"},
		{x(78), "👍🏽"},
		{x(74) + "🇩🇪", "🇫🇷"},
	} {
		if got := size.split(strings.Join(want, "")); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
