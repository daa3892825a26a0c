package setting

import "testing"

func TestUnquote(t *testing.T) {
	for text, want := range map[string]string{
		` "a"` + "\n": "a", `' a '`: "a", "`a`": "a", "“a”": "a", `"'a'"`: "a", `"a`: "a", `""`: "", "": "", `?q='a'`: `?q='a'`,
	} {
		if got := Unquote(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
