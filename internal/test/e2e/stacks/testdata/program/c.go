//go:build withc

package main

// void program_spin(void);
// void program_copy(void);
// void program_mix(void);
import "C"

func init() {
	more = append(more, func() func() { return spinInC }, func() func() { return copyInC }, func() func() { return mixInC })
}

//go:noinline
func spinInC() { C.program_spin() }

//go:noinline
func copyInC() { C.program_copy() }

//go:noinline
func mixInC() { C.program_mix() }

//export Run
func Run() { run() }
