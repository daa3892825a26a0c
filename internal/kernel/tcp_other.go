//go:build !linux

package kernel

import "syscall"

// Unsent cannot be known here. The kernel goes on sending after the close.
func Unsent(syscall.Conn) bool { return false }

// Moved cannot be known here.
func Moved(syscall.Conn) (bytes uint64, known bool) { return 0, false }
