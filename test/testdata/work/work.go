// Package work stands for a package of a program's main module.
package work

// Wait closes begun, and never returns.
func Wait(begun chan<- struct{}) {
	close(begun)
	select {}
}
