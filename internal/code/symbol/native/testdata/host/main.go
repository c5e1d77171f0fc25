// Command host loads real libraries, and prints the names that their code gets.
// Its arguments are steps:
//
//	load:PATH  sample:SYMBOL  unload  delete:PATH  move:FROM:TO  write:FROM:TO  nobody  drain  vdso
//
// A sample is an address and a time. As in the profiler, it is looked up at the
// next drain, and named only at the end.
package main

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// #include <stdint.h>
// static uintptr_t address(void *lib, const char *name) { return (uintptr_t)dlsym(lib, name); }
import "C"

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/memory"
	"github.com/selfperf/selfperf/unwind"
)

type sample struct {
	addr    uint64
	time    int64
	mapping *mapping.Mapping
	unwinds bool
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	memory, err := memory.Open(true)
	check(err)
	table := mapping.New(mapping.Options{Memory: memory})
	var samples []sample
	var lib unsafe.Pointer
	drained := 0
	for _, step := range os.Args[1:] {
		switch arg := strings.Split(step, ":"); arg[0] {
		case "load":
			if lib = C.dlopen(C.CString(arg[1]), C.RTLD_NOW); lib == nil {
				log.Fatal(C.GoString(C.dlerror()))
			}
			table.Rescan()
		case "vdso":
			lib = C.dlopen(C.CString("linux-vdso.so.1"), C.RTLD_NOW|C.RTLD_NOLOAD)
		case "unload":
			C.dlclose(lib)
		case "sample":
			samples = append(samples, sample{addr: uint64(C.address(lib, C.CString(arg[1]))), time: clock.Monotonic()})
		case "delete":
			check(os.Remove(arg[1]))
		case "move":
			check(os.Rename(arg[1], arg[2]))
		case "write":
			data, err := os.ReadFile(arg[1])
			check(err)
			check(os.WriteFile(arg[2], data, 0o644))
		case "nobody":
			if os.Geteuid() == 0 {
				check(syscall.Setuid(65534))
			}
		case "drain":
			for ; drained < len(samples); drained++ {
				s := &samples[drained]
				s.mapping = table.Lookup(s.addr, s.time)
				s.unwinds = unwinds(s.mapping, s.addr)
			}
		}
	}
	symbolizer := native.New(native.Options{})
	for _, s := range samples {
		name := "?"
		if lines := symbolizer.Lines(s.mapping, []uint64{s.addr})[0]; lines != nil {
			name = lines[len(lines)-1].Function
		}
		if !s.unwinds {
			name += "(stuck)"
		}
		fmt.Println(name)
	}
}

// unwinds steps out of the first instruction of a function.
func unwinds(m *mapping.Mapping, addr uint64) bool {
	if m == nil || m.Unwind() == nil {
		return false
	}
	arch := unwind.AMD64
	if runtime.GOARCH == "arm64" {
		arch = unwind.ARM64
	}
	stack := unwind.Stack{Addr: 0x8000, Bytes: make([]byte, 64)}
	stack.Bytes[1] = 0x50
	all := [32]uint64{30: 0x5000}
	all[arch.SP()] = stack.Addr
	var regs unwind.Regs
	regs.Load(arch, addr, &all)
	return m.Unwind().Step(&regs, m.Bias, stack) == unwind.Stepped && regs.PC() == 0x5000
}
