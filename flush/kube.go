//go:build !nokube

package flush

import (
	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// This file holds all that the package takes from Kubernetes. The build tag
// nokube leaves it out.

func init() { metrics.Registry.MustRegister(Collector()) }

// defaultLogger is used where the program has chosen no logger.
func defaultLogger() logr.Logger { return logf.Log.WithName("lastcall") }
