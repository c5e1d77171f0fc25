package goload

import (
	"os/signal"
	"syscall"
)

// Sigaction has the runtime call sigaction. With cgo that is libc's, by way of assembly
// that moves the stack pointer.
//
//go:noinline
//go:norace
func Sigaction(w *Witness) {
	w.note()
	for range 1000 {
		signal.Ignore(syscall.SIGWINCH)
	}
}
