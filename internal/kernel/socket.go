// Package kernel asks the operating system about a socket, for what package net
// does not tell. Every function takes a nil or closed socket too.
package kernel

import (
	"net"
	"syscall"
)

// SocketOf finds the socket of a connection, or returns nil.
func SocketOf(nc net.Conn) syscall.Conn {
	switch nc := nc.(type) {
	case syscall.Conn:
		if !IsClosed(nc) { // A wrapper can have the method and no socket.
			return nc
		}
	case interface{ NetConn() net.Conn }:
		return SocketOf(nc.NetConn())
	}
	return nil
}

// IsClosed reports whether a socket has been closed. It makes no system call.
func IsClosed(socket syscall.Conn) bool {
	return socket != nil && !inspect(socket, func(int) bool { return true })
}

// inspect puts a question about a socket's descriptor. If it has none, the answer is no.
func inspect(socket syscall.Conn, question func(fd int) bool) (yes bool) {
	if socket == nil {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { yes = question(int(fd)) }) == nil && yes
}
