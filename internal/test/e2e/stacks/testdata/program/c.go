//go:build withc

package main

// void program_spin(void);
// void program_copy(void);
import "C"

func init() {
	more = append(more, func() func() { return spinInC }, func() func() { return copyInC })
}

//go:noinline
func spinInC() { C.program_spin() }

//go:noinline
func copyInC() { C.program_copy() }

//export Run
func Run() { run() }
