//go:build with_onshutdown

package state

import "context"

func (*app) OnShutdown(context.Context) error { return nil }
