package kernel

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Unsent reports whether the kernel holds bytes that the peer has had no room for.
func Unsent(socket syscall.Conn) bool {
	return inspect(socket, func(fd int) bool {
		n, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD)
		return err == nil && n > 0
	})
}

// Moved returns how many bytes the peer has sent or taken so far. It is known
// only for TCP, and not in a sandbox that leaves the counts at zero.
func Moved(socket syscall.Conn) (bytes uint64, known bool) {
	known = inspect(socket, func(fd int) bool {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			bytes = info.Bytes_received + info.Bytes_acked
		}
		return bytes > 0
	})
	return bytes, known
}
