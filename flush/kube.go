//go:build !nokube

package flush

import (
	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// This file holds all that the package takes from Kubernetes. The build tag
// nokube leaves it out.

func init() {
	metrics.Registry.MustRegister(Collector())
	process.FrameworkLog = frameworkLog
}

// aboveErrors is a logr level that zap and slog both rank at least as high as errors.
const aboveErrors = -8

// frameworkLog returns controller-runtime's logger, if it is set. Until then that
// logger is off at every level, which one that writes at least errors is not.
func frameworkLog() logr.Logger {
	if sink := logf.Log.GetSink(); sink != nil && sink.Enabled(aboveErrors) {
		return logf.Log
	}
	return logr.Logger{}
}
