// Package tools pins, in its go.mod, the tools that the Makefile builds.
package tools
