// Package httpdrain stops an [http.Server] without breaking a request.
//
// [http.Server.Shutdown] cannot do that alone. It closes connections on which a
// request is arriving, drops requests that it has just read, polls for the end,
// and forgets hijacked connections. So this package follows every connection
// itself, and holds Shutdown back while that could do harm. It is needed only for
// the GOAWAY of HTTP/2, and for the functions given to RegisterOnShutdown.
// state.go has the states of a connection, and ending.go what the drain does in each.
//
// A connection passes through these layers, from the network up:
//
//	accepted connection → socket → TLS, if any → plaintext → net/http
//
// The socket sees the close. The plaintext sees the first byte of a
// request. net/http serves HTTP/2 only on a bare *tls.Conn, so such a connection
// has no plaintext, and the handshake is finished here to find that out. A
// listener that does TLS itself leaves no room for a socket.
package httpdrain
