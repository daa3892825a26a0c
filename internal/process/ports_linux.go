package process

import (
	"net/netip"
	"os"
	"strconv"
	"syscall"
)

// listeningAddresses asks each of the process's own descriptors whether it is a
// TCP listener. The tables in /proc/net would also list the ports of sidecars.
func listeningAddresses() []netip.AddrPort {
	entries, _ := os.ReadDir("/proc/self/fd") // Without /proc there is nothing to name.
	var found []netip.AddrPort
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if listens, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN); listens != 1 {
			continue
		}
		switch name, _ := syscall.Getsockname(fd); name := name.(type) {
		case *syscall.SockaddrInet4:
			found = append(found, netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port)))
		case *syscall.SockaddrInet6:
			found = append(found, netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port)))
		}
	}
	return found
}
