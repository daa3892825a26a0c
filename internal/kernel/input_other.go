//go:build !unix

package kernel

import "syscall"

// Readable cannot be known here, so only what Go has read counts as arrived.
func Readable(syscall.Conn) bool { return false }
