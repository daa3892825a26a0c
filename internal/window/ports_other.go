//go:build !linux

package window

import "net/netip"

// listeningAddresses finds nothing outside Linux.
func listeningAddresses() []netip.AddrPort { return nil }
