package manager

import (
	"strings"
	"testing"

	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
)

// No released controller-runtime has such a recorder, so New cannot show this.
func TestRecorderWithAnUnknownMethodIsAnError(t *testing.T) {
	type futureRecorder interface {
		events.EventRecorder
		Flush()
	}
	_, err := withEventQueues(nil, func(string) futureRecorder { return nil }, ctrl.Options{}, nil)
	if err == nil || !strings.Contains(err.Error(), "upgrade lastcall") {
		t.Errorf("got %v", err)
	}
}
