package post

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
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

// NeedsRepair tells whether the status of a failure points to a wrong URL or
// credential, which a person must mend, more than to the message or a busy receiver.
func (a Answer) NeedsRepair() bool {
	switch a.Status {
	case http.StatusBadRequest, http.StatusRequestTimeout, http.StatusConflict, http.StatusRequestEntityTooLarge,
		http.StatusUnprocessableEntity, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return a.Status < http.StatusInternalServerError
}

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
