// Package webhookserver is a drop-in for controller-runtime's webhook server
// that stops without breaking a request. It serves plain HTTP too, with a
// manager or alone.
//
// From the signal on, every reply retires its connection, while the server goes
// on accepting until the drain delay ends. Then it closes idle connections,
// finishes the requests in flight and returns. Their contexts stay live until
// the ceiling, where what is left is cut and reported by route.
//
// A server made by [NewWithState] hands its state to handlers, and runs the
// state's cleanup at the signal, beside the drain.
package webhookserver
