//go:build !linux

package httpdrain

import "syscall"

// unsent cannot be known here. The kernel goes on sending after the close.
func unsent(syscall.Conn) bool { return false }
