//go:build unix

package httpdrain

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// readable reports whether a read or an accept would return at once.
func readable(socket syscall.Conn) bool {
	return inspect(socket, func(fd int) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}

// inspect asks the kernel about a socket. For a nil or closed one the answer is no.
func inspect(socket syscall.Conn, question func(fd int) bool) (yes bool) {
	if socket == nil {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { yes = question(int(fd)) }) == nil && yes
}
