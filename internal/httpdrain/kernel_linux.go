package httpdrain

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// unsent reports whether the kernel holds bytes that the peer has had no room for.
func unsent(socket syscall.Conn) bool {
	return inspect(socket, func(fd int) bool {
		n, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD)
		return err == nil && n > 0
	})
}
