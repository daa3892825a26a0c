package setting

import (
	"strings"
	"testing"
	"time"
)

func TestDurationAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, "30s": 30 * time.Second, " 30S\r\n": 30 * time.Second, "30 s": 30 * time.Second,
		"1.5": 1500 * time.Millisecond, "1m 30s": 90 * time.Second, "0": 0, "250MS": 250 * time.Millisecond,
	} {
		if got, err := Duration(text); err != nil || got != want {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestBadDurationNamesTheVariableAndTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"soon": "not a duration", "1,5": "not a duration", "1m30": "not a duration", "NaN": "not a duration",
		"99999999999999": "not a duration", "1 30": "ambiguous", "-5": "negative", "-5s": "negative",
	} {
		t.Setenv("WAIT", text)
		_, err := EnvDuration("WAIT")
		if err == nil || !strings.Contains(err.Error(), "WAIT") || !strings.Contains(err.Error(), cause) {
			t.Errorf("WAIT=%q: got %v, want an error with the name and %q", text, err, cause)
		}
	}
}

func TestBlankVariableIsUnset(t *testing.T) {
	t.Setenv("WAIT", " \n")
	if d, err := EnvDuration("WAIT"); d != nil || err != nil {
		t.Errorf("got %v, %v", d, err)
	}
}
