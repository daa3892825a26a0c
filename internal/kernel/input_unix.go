//go:build unix

package kernel

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Readable reports whether a read or an accept would return at once.
func Readable(socket syscall.Conn) bool {
	return inspect(socket, func(fd int) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}
