// Package interop tests lastcall against other projects' implementations. It is
// a module of its own so that they are not dependencies of the library.
package interop
