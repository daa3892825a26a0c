//go:build !linux

package process

import "net/netip"

// listeningAddresses finds nothing outside Linux.
func listeningAddresses() []netip.AddrPort { return nil }
