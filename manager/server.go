package manager

import (
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// serverSteps returns the steps that drain controller-runtime's server, or nil
// if it gets only the drain delay.
func serverSteps(*crmanager.Server) window.Server { return nil }
