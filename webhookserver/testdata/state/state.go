// Package state compiles only with the tag with_onshutdown.
package state

import "github.com/lastcall-k8s/lastcall/webhookserver"

type app struct{}

var _ = webhookserver.NewWithState(webhookserver.Options{}, &app{})
