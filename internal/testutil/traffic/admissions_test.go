package traffic

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

func TestSteadyKeepsItsRateAndCountsLateFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop := Steady(100, func(n int) error {
			time.Sleep(100 * time.Millisecond)
			if n%10 == 9 {
				return errors.New("refused")
			}
			return nil
		})
		time.Sleep(995 * time.Millisecond)
		if got := stop(); got.Calls != 100 || len(got.Failures) != 10 || got.Rate() != 100 {
			t.Errorf("%d calls, %d failures, %v a second; want 100, 10 and 100", got.Calls, len(got.Failures), got.Rate())
		}
	})
}

func TestAdmitHidesNoFailure(t *testing.T) {
	for name, tc := range map[string]struct {
		status  int
		warning string
		ok      bool
	}{
		"warned":      {http.StatusCreated, `299 - "a preStop sleep of 9s"`, true},
		"failed open": {http.StatusCreated, `299 - "something else"`, false},
		"refused":     {http.StatusInternalServerError, `299 - "a preStop sleep of 9s"`, false},
	} {
		t.Run(name, func(t *testing.T) {
			calls := 0
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				calls++
				w.Header().Set("Content-Type", "application/json")
				w.Header().Set("Warning", tc.warning)
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(tc.status)
			}))
			source, err := New(&rest.Config{Host: server.URL}, "default")
			if err != nil {
				t.Fatal(err)
			}
			err = source.Admit(t.Context())
			server.Close()
			if (err == nil) != tc.ok || calls != 1 {
				t.Errorf("Admit = %v after %d calls; want success %t after 1", err, calls, tc.ok)
			}
		})
	}
}
