package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestTheOutermostMarkCounts(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want Doubt
	}{
		"no mark":   {io.EOF, Certain},
		"refusal":   {Mark(io.EOF, Refusal), Refusal},
		"wrapped":   {fmt.Errorf("%w", Mark(io.EOF, Failure)), Failure},
		"joined":    {errors.Join(Mark(io.EOF, Failure)), Failure},
		"overruled": {Mark(Mark(io.EOF, Refusal), Certain), Certain},
	} {
		if got := Of(c.err); got != c.want {
			t.Errorf("%s: the doubt is %d, want %d", name, got, c.want)
		}
		if !errors.Is(c.err, io.EOF) || c.err.Error() != io.EOF.Error() {
			t.Errorf("%s: the mark changed the error to %q", name, c.err)
		}
	}
	if err := Mark(nil, Refusal); err != nil {
		t.Errorf("a marked nil is %v", err)
	}
}
