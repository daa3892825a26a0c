//go:build !unix

package httpdrain

import "syscall"

// readable cannot be known here, so only what Go has read counts as arrived.
func readable(syscall.Conn) bool { return false }
