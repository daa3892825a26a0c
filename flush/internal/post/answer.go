package post

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// maxWait is the longest pause that a service can ask for.
const maxWait = 24 * time.Hour

// Answer is a response of any status.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
	// Broken tells that the connection failed or stalled before the body ended.
	Broken bool
}

// Successful tells whether the status is one of 200 to 299.
func (a Answer) Successful() bool { return a.Status/100 == 2 }

// Transient tells whether the same request may succeed later by itself.
func (a Answer) Transient() bool {
	return a.Status == http.StatusRequestTimeout || a.Status == http.StatusTooEarly ||
		a.Status == http.StatusTooManyRequests || a.Status >= http.StatusInternalServerError
}

// Failed returns err, the error for an answer that is retried, and marks it if
// the message may have caused it. That holds for a server's own errors, such as
// 500. The statuses 502, 503 and 504 say that the server was not reached.
func (a Answer) Failed(err error) error {
	unreached := a.Status >= http.StatusBadGateway && a.Status <= http.StatusGatewayTimeout
	if a.Status < http.StatusInternalServerError || unreached {
		return err
	}
	return fault.Mark(err, fault.Failure)
}

// Refused marks the error for an answer that blames the message. No such answer
// is certain, because a wrong URL can give it to every message.
func Refused(err error) error { return fault.Mark(flush.Permanent(err), fault.Refusal) }

// RetryAfter returns the wait that the Retry-After header asks for, in either of
// its forms, or 0.
func (a Answer) RetryAfter() time.Duration {
	value := strings.TrimSpace(a.Header.Get("Retry-After"))
	if n, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return Seconds(float64(n))
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxWait)
	}
	return 0
}

// Seconds converts a wait that a service asked for, which may be any number.
func Seconds(n float64) time.Duration {
	return time.Duration(min(max(n, 0), maxWait.Seconds()) * float64(time.Second))
}
