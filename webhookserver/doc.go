// Package webhookserver is a drop-in for controller-runtime's webhook server
// that stops without breaking a request. It serves plain HTTP too, with a
// manager or alone. For an http.Server of your own, see package serve.
//
// After the signal, the server goes on accepting for the drain delay, which is the
// time that clients need to notice the stop. Meanwhile its replies ask them to
// connect elsewhere. Then it closes idle connections, finishes the requests in
// flight and returns. Their contexts stay live until the ceiling, the time limit
// of the whole shutdown. What is left then is cut and reported by route.
//
// A server made by [NewWithState] hands its state to handlers, and runs the
// state's cleanup at the signal, beside the drain.
package webhookserver
